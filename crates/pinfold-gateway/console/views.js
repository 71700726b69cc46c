// What each thing looks like.

import { button, make } from "./dom.js";

/** How long a new question's buttons are dead, so that a click meant for what stood there doesn't answer it. */
const ARMING_MS = 400;

const badge = (verdict, text = verdict) => make(`span.badge.${verdict}`, text);
const chips = (texts, tone = () => "") => make("div.chips", texts.map((text) => make(`code${tone(text)}`, text)));
const time = (text) => Object.assign(make("time", new Date(text).toLocaleTimeString([], { hourCycle: "h23" })), { title: text });

/** A text with lines in it is shown with them, and set in, so that it can't pass for another argument. */
function argumentList(values) {
  const line = ([name, value]) => {
    const text = typeof value === "string" ? value.replaceAll("\n", "\n  │ ") : JSON.stringify(value);
    return `${JSON.stringify(name).slice(1, -1)}: ${text}`;
  };
  const lines = Object.entries(values ?? {}).map(line);
  return lines.length > 0 && make("pre", lines.join("\n"));
}

export function question(call, answer) {
  const buttons = [
    button("button.first", "Approve", () => answer(call, "approve", false)),
    button("button", "Always", () => answer(call, "approve", true)),
    button("button.deny", "Reject", () => answer(call, "reject")),
  ];
  buttons[1].title = "Allow what it asks for from now on, for every agent of this workspace";
  buttons.forEach((it) => (it.disabled = true));
  setTimeout(() => buttons.forEach((it) => (it.disabled = false)), ARMING_MS);
  return make(
    "li",
    make("div.row", make("h3", call.tool), make("span.quiet", `by ${call.agent}`), time(call.created)),
    make("p", call.reason),
    argumentList(call.arguments),
    chips(call.effects, (effect) => (call.asked.includes(effect) ? ".ask" : "")),
    make("div.row", buttons, make("code.quiet.last", call.id)),
  );
}

export function decision(record) {
  const { verdict, observed, agent, tool, effects = [], reason } = record;
  const gist = verdict === "allow" && effects.length > 0 ? make("code", effects.join("  ")) : make("span", reason);
  const mark = observed ? badge(observed, `(${observed})`) : badge(verdict);
  const summary = make("summary", time(record.time), mark, make("span.quiet", agent), make("strong", tool), gist);
  return make("li", make("details", summary, make("p", reason), chips(effects), argumentList(record.arguments)));
}

function gauge(name, share, tone, text) {
  const filled = make("div");
  filled.style.width = `${Math.min(1, share) * 100}%`;
  const bar = Object.assign(make(`div.bar.${tone}`, filled), { role: "meter", ariaLabel: name, ariaValueNow: Math.round(share * 100) });
  return make("div.gauge", make("span", name), bar, make("span.quiet", text));
}

export function agent(standing, reset) {
  const short = new Intl.NumberFormat([], { notation: "compact" }).format;
  const meter = ({ name, per, used, limit, utilisation }) => {
    const [label, amount] = name === "time_ms" ? ["seconds", (ms) => short(ms / 1000)] : [name.replace("_", " "), short];
    const tone = utilisation >= 1 ? "deny" : utilisation >= 0.8 ? "ask" : "allow";
    return gauge(label, utilisation, tone, `${amount(used)} of ${amount(limit)} / ${per}`);
  };
  const { trust, budgets, rates, locks, after } = standing;
  const gauges = [...budgets, ...rates].map(meter);
  if (trust !== null) gauges.push(gauge("trust", trust, trust < 0.3 ? "deny" : "allow", trust.toFixed(2)));
  const marks = [...locks.map((tool) => `locked: ${tool}`), ...after.map((trigger) => `after ${trigger}`)];
  const clear = Object.assign(button("button.last", "Reset", () => reset(standing.agent)), { ariaLabel: `Reset ${standing.agent}` });
  return make(
    "li",
    make("div.row", make("h3", standing.agent), clear),
    gauges.length > 0 ? gauges : make("p.quiet", "No budget, rate or trust."),
    marks.length > 0 && chips(marks, () => ".deny"),
  );
}

export const toolName = ({ server, name }) => (server ? `${server}/${name}` : name);

export function tool(seen) {
  const { mildest, strictest, rule } = seen.policy;
  const outlook = mildest === "deny" ? badge("deny", "withheld") : badge(mildest, mildest === strictest ? mildest : "by arguments");
  outlook.classList.add("last");
  if (rule) outlook.title = `${rule.text} (${rule.file}:${rule.line})`;
  const about = `${seen.agent} · ${seen.source}${seen.confidence < 1 ? ` · ${Math.round(seen.confidence * 100)}% sure` : ""}`;
  const capabilities = [...seen.capabilities, ...seen.doubts.map((doubt) => `${doubt}?`)];
  return make("li", make("div.row", make("h3", toolName(seen)), outlook), make("div.row", chips(capabilities), make("span.quiet.last", about)));
}

export const verdictOn = ({ verdict, reason, effects }) => [badge(verdict), make("p", reason), chips(effects)];
