//! An MCP client's bytes. A server reads exactly what was judged, however the stream is cut.

use pinfold_gateway::mcp::messages;
use serde_json::Value;

pub(crate) fn target(input: &[u8]) -> bool {
    let sent = messages([input].into_iter());
    assert_eq!(sent, messages(crate::chunks(input)));
    for (text, judged) in &sent {
        assert!(!text.contains(['\r', '\n']));
        let read: Value = serde_json::from_str(text).unwrap();
        let its = read.get("method").map(|method| (method.as_str().unwrap().to_owned(), read["params"].clone()));
        assert_eq!(its, *judged);
    }
    !sent.is_empty()
}
