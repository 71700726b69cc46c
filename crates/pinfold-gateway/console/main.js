// Signs in, keeps the page current, and does what is asked of it.

import { drawChart } from "./chart.js";
import { byId, make, show, visible } from "./dom.js";
import * as views from "./views.js";

const PAGE = 2000;
const MAX_KEPT = 10_000;
const MAX_SHOWN = 200;
const THEMES = ["system", "light", "dark"];

let decisions = [];
let tools = [];
/** Where the log has been read to, and whether older records than those here are left. */
let next = null;
let hasOlder = false;

async function api(path, body) {
  const headers = { authorization: `Bearer ${sessionStorage.token}` };
  const response = await fetch(`v1/${path}`, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error.message.replace("pinfold: ", "")), { status: response.status });
  return answer;
}

function showEntry(why = "") {
  const isIn = Boolean(sessionStorage.token);
  byId("entry").hidden = isIn;
  byId("console").hidden = byId("leave").hidden = !isIn;
  byId("refusal").textContent = why;
  if (!isIn) byId("token").focus();
}

function signOut(why) {
  sessionStorage.removeItem("token");
  [decisions, next, byId("link").textContent, document.title] = [[], null, "", "pinfold"];
  showEntry(why);
}

function showDecisions() {
  const [search, verdict, agent, minutes] = ["search", "verdict", "agent", "span"].map((id) => byId(id).value);
  const since = Date.now() - minutes * 60_000;
  const fits = (record) =>
    Date.parse(record.time) >= since &&
    (!verdict || [record.verdict, record.observed].includes(verdict)) &&
    (!agent || record.agent === agent) &&
    [record.tool, record.reason, ...(record.effects ?? [])].join("\n").toLowerCase().includes(search.toLowerCase());
  const found = decisions.filter(fits);
  const isPartial = hasOlder && decisions.length > 0 && Date.parse(decisions[0].time) > since;
  drawChart(found, minutes * 60_000, isPartial ? `Only the last ${decisions.length} decisions are loaded.` : "");
  show(byId("decisions"), found.slice(-MAX_SHOWN).reverse(), (record) => record.seq, views.decision);
}

async function readLog() {
  const page = await api(`log?limit=${PAGE}${next === null ? "" : `&after=${next}`}`);
  if (next === null) hasOlder = page.records[0]?.seq > 1;
  decisions.push(...page.records.filter((record) => record.type === "decision" && !(record.seq <= decisions.at(-1)?.seq)));
  hasOlder ||= decisions.length > MAX_KEPT;
  decisions = decisions.slice(-MAX_KEPT);
  // Records come faster than they are read, so it skips to the end.
  const isBehind = next !== null && page.records.length === PAGE;
  next = isBehind ? null : page.next;
  showDecisions();
}

async function readApprovals() {
  const { approvals } = await api(`approvals?attend=${!document.hidden}`);
  show(byId("waiting"), approvals, (call) => call.id, (call) => views.question(call, answer));
  byId("count").textContent = approvals.length || "";
  document.title = approvals.length > 0 ? `(${approvals.length}) pinfold` : "pinfold";
}

async function readAgents() {
  const [{ agents, policy }, seen] = await Promise.all([api("agents"), api("tools")]);
  const focused = document.activeElement?.ariaLabel;
  show(byId("agents"), agents, JSON.stringify, (standing) => views.agent(standing, reset));
  [...byId("agents").querySelectorAll("button")].find((it) => it.ariaLabel === focused)?.focus();
  const names = agents.map((standing) => standing.agent);
  const option = (name) => new Option(visible(name || "All agents"), name);
  show(byId("agent"), ["", ...new Set([...names, ...decisions.map((record) => record.agent)])], String, option);
  show(byId("try-agent"), names, String, option);
  tools = seen.tools.sort((a, b) => views.toolName(a).localeCompare(views.toolName(b)));
  show(byId("tools"), tools, JSON.stringify, views.tool);
  show(byId("tool-names"), [...new Set(tools.map(views.toolName))], String, option);
  byId("policy").textContent = policy.file?.split("/").slice(-2).join("/") ?? "preset:coding";
  const broken = policy.error && `The policy can't be loaded, so the last good one is in force.\n${policy.error}`;
  const warning = broken ?? (policy.observed && "The policy is only observed: nothing is enforced.");
  Object.assign(byId("banner"), { textContent: visible(warning ?? ""), hidden: !warning });
}

async function refresh(isWhole) {
  if (!sessionStorage.token) return;
  try {
    await Promise.all([readApprovals(), readLog(), isWhole && readAgents()]);
    Object.assign(byId("link"), { className: "allow", textContent: "Live" });
  } catch (error) {
    if ([401, 403].includes(error.status)) return signOut(error.message);
    Object.assign(byId("link"), { className: "deny", textContent: error.status ? error.message : "The gateway doesn't answer" });
  }
}

async function answer(call, how, always) {
  const done = how === "reject" ? "Rejected" : always ? "Approved for always" : "Approved";
  const said = api(`approvals/${call.id}/${how}`, { always }).then(() => `${done}: ${call.tool} (${call.id})`);
  byId("answered").textContent = visible(await said.catch((error) => error.message));
  // Not on the next button, where a second press would answer another call.
  byId("waiting-title").focus();
  await refresh(true);
}

async function reset(agent) {
  if (!confirm(`Clear the usage, trust and locks of ${visible(agent)}?`)) return;
  await api("reset", { agent }).catch((error) => alert(error.message));
  await refresh(true);
}

async function tryCall() {
  const [tool, agent, text] = ["try-tool", "try-agent", "try-arguments"].map((id) => byId(id).value);
  try {
    const call = { tool, agent: agent || undefined, arguments: JSON.parse(text.trim() || "{}") };
    byId("tried").replaceChildren(...views.verdictOn(await api("check", call)));
  } catch (error) {
    byId("tried").replaceChildren(make("p.fault", error instanceof SyntaxError ? `The arguments aren't JSON: ${error.message}` : error.message));
  }
}

function setTheme(theme) {
  document.documentElement.dataset.theme = localStorage.theme = theme;
  byId("theme").textContent = `Theme: ${theme}`;
}

function onSubmit(id, act) {
  byId(id).onsubmit = (event) => {
    event.preventDefault();
    act();
  };
}

onSubmit("entry", () => {
  [sessionStorage.token, byId("token").value] = [byId("token").value.trim(), ""];
  showEntry();
  refresh(true);
});
onSubmit("try", tryCall);
onSubmit("filters", showDecisions);
byId("filters").oninput = showDecisions;
byId("leave").onclick = () => signOut();
byId("theme").onclick = () => setTheme(THEMES[(THEMES.indexOf(localStorage.theme) + 1) % THEMES.length]);
document.onkeydown = (event) => {
  const target = { "/": "search", w: "waiting-title", t: "try-tool" }[event.key];
  if (!target || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  byId(target).focus();
};

setTheme(THEMES.includes(localStorage.theme) ? localStorage.theme : "system");
showEntry();
for (let round = 0; ; round += 1) {
  await refresh(round % 3 === 0);
  await new Promise((done) => setTimeout(done, 1000));
}
