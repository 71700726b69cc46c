// The official TypeScript clients: `client.cjs 1|2 COMMAND... < steps.json`, with the steps of client.py.
// In place of a command they take a URL and a token.

const [major, command, ...args] = process.argv.slice(2);
const isFirst = major === "1";
const { Client } = require(isFirst ? "@modelcontextprotocol/sdk/client/index.js" : "@modelcontextprotocol/client");
const stdio = require(isFirst ? "@modelcontextprotocol/sdk/client/stdio.js" : "@modelcontextprotocol/client/stdio");
const http = require(isFirst ? "@modelcontextprotocol/sdk/client/streamableHttp.js" : "@modelcontextprotocol/client");
const elicitation = isFirst ? require("@modelcontextprotocol/sdk/types.js").ElicitRequestSchema : "elicitation/create";

async function main() {
  const options = { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: "auto" } };
  const client = new Client({ name: "test", version: "1" }, options);
  client.setRequestHandler(elicitation, ({ params }) => {
    console.error(`asked: ${params.message}`);
    const content = "approve" in params.requestedSchema.properties ? { approve: true } : { name: "tester" };
    return { action: "accept", content };
  });
  const requestInit = { headers: { authorization: `Bearer ${args[0]}` } };
  const remote = () => new http.StreamableHTTPClientTransport(new URL(command), { requestInit });
  await client.connect(command.startsWith("http:") ? remote() : new stdio.StdioClientTransport({ command, args, env: process.env }));
  const actions = {
    list: () => client.listTools(),
    read: (uri) => client.readResource({ uri }),
    prompt: (name) => client.getPrompt({ name }),
    call: (name, given) => client.callTool({ name, arguments: given }),
  };
  const results = [];
  for (const [action, ...given] of JSON.parse(require("fs").readFileSync(0, "utf8"))) {
    results.push(await actions[action](...given).catch((error) => ({ isError: true, error: error.message })));
  }
  await client.close();
  console.log(JSON.stringify(results));
}

main();
