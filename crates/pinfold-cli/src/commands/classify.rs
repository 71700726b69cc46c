//! `classify`, and the file of definitions that it and `check` read.

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use pinfold::{Classification, Tool, printable};

use super::Exit;
use crate::arguments::{Classify, Options};
use crate::print;

/// A little more than the definitions may be, so that the reader can say that they are too large.
const MAX_READ: u64 = 65 << 20;
const HEADINGS: [&str; 5] = ["TOOL", "CAN", "ARGUMENTS", "SURE", "POLICY"];

pub(super) fn read_tools(path: &Path) -> Result<Vec<Tool>, Box<dyn Error>> {
    let is_input = path == Path::new("-");
    let name = if is_input { "standard input".into() } else { path.to_string_lossy() };
    let text = match is_input {
        true => io::read_to_string(io::stdin().take(MAX_READ)),
        false => File::open(path).and_then(|file| io::read_to_string(file.take(MAX_READ))),
    };
    let named = |cause: &dyn Error| format!("{}: {cause}", printable(&name));
    Ok(Tool::parse_all(&text.map_err(|error| named(&error))?).map_err(|error| named(&error))?)
}

pub(super) fn classify(options: &Options, asked: &Classify) -> Exit {
    let tools = options.builder().build()?.classify(&read_tools(&asked.file)?)?;
    if options.json {
        for tool in &tools {
            print::line(serde_json::to_string(tool)?)?;
        }
    } else if tools.is_empty() {
        print::remark(&format!("{} defines no tools", printable(&asked.file.to_string_lossy())));
    } else {
        table(&tools, asked.why)?;
    }
    Ok(0)
}

fn table(tools: &[Classification], shows_evidence: bool) -> io::Result<()> {
    let rows: Vec<_> = tools.iter().map(cells).collect();
    let mut widths = HEADINGS.map(str::len);
    for (width, cell) in rows
        .iter()
        .flat_map(|row| row.iter().enumerate())
        .flat_map(|(at, lines)| lines.iter().map(move |line| (at, line)))
    {
        widths.get_mut(width).into_iter().for_each(|width| *width = cell.chars().count().min(60).max(*width));
    }
    let line = |cells: [&str; 5]| {
        let padded: Vec<String> = cells.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        print::line(padded.join("  ").trim_end())
    };
    line(HEADINGS)?;
    for (tool, row) in tools.iter().zip(&rows) {
        for at in 0..row.iter().map(Vec::len).max().unwrap_or_default() {
            line(row.each_ref().map(|lines| lines.get(at).map_or("", String::as_str)))?;
        }
        for evidence in tool.evidence.iter().filter(|_| shows_evidence) {
            print::line(format_args!("  · {}", printable(evidence)))?;
        }
    }
    Ok(())
}

/// The lines of each cell.
fn cells(tool: &Classification) -> [Vec<String>; 5] {
    let name = tool.server.iter().fold(tool.name.clone(), |name, server| format!("{server}/{name}"));
    let doubts = tool.doubts.iter().map(|doubt| format!("{doubt}?"));
    let outlook = &tool.policy;
    let verdict = match outlook.mildest == outlook.strictest {
        true => outlook.mildest.to_string(),
        false => format!("{}, some calls {}", outlook.mildest, outlook.strictest),
    };
    let cells = [
        vec![name],
        tool.capabilities.iter().cloned().chain(doubts).collect(),
        tool.arguments.iter().map(|(pointer, role)| format!("{pointer} {role}")).collect(),
        vec![format!("{:.2}", tool.confidence)],
        vec![outlook.rule.iter().fold(verdict, |verdict, rule| format!("{verdict}: {rule}"))],
    ];
    cells.map(|lines| match lines.is_empty() {
        true => vec!["-".to_owned()],
        false => lines.iter().map(|line| printable(line).into_owned()).collect(),
    })
}
