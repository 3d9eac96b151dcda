// The sessions, and the form that narrows them.

import { addressOf, api, dollars, fill, h, short, showTrouble, statusOf, when, words } from "./common.js";

const STATUSES = ["running", "awaiting_input", "interrupted", "idle"];
const COLUMNS = ["Session", "Owner", "Agent", "Status", "Tokens", "Cost", "Updated"];

export function showList(main, asked, leaving) {
  document.title = "Sessions · Andy inspector";
  const field = (label, name, more) =>
    h("label", label, h("input", { name, value: asked.get(name), ...more }));
  const choice = (label, name, values, none = "any") =>
    h("label", label, h("select", { name }, h("option", { value: "" }, none), options(name, values)));
  const options = (name, values) =>
    values.map((value) => h("option", { value, selected: asked.get(name) === value }, words(value)));
  const money = { type: "number", min: 0, step: "any" };
  const reasons = choice("Stop reason", "stop_reason", [asked.get("stop_reason") ?? []].flat());
  const form = h(
    "form.filters",
    { oninput: typed, onsubmit: (event) => event.preventDefault() },
    field("Search", "text", { type: "search", placeholder: "An id or a title", autofocus: true }),
    field("Owner", "owner"),
    field("Agent", "agent"),
    choice("Status", "status", STATUSES),
    reasons,
    field("Cost from $", "min_cost", money),
    field("Cost to $", "max_cost", money),
    choice("Order", "order", ["cost", "tokens"], "latest"),
    field("Also search messages, calls and results", "in_messages", {
      type: "checkbox",
      value: "true",
      checked: asked.has("in_messages"),
    }),
  );
  const [rows, foot] = [h("tbody"), h("p.foot")];
  const head = h("thead", h("tr", COLUMNS.map((name) => h("th", name))));
  fill(main, h(".list", form, h("table", head, rows), foot));

  let latest, pause;
  function typed() {
    clearTimeout(pause);
    pause = setTimeout(() => leaving.aborted || load(0), 200);
  }

  async function load(offset) {
    const query = [...new FormData(form)].filter(([, value]) => value);
    history.replaceState(null, "", `#/?${new URLSearchParams(query)}`);
    latest?.abort();
    latest = new AbortController();
    const signal = AbortSignal.any([leaving, latest.signal]);
    try {
      const found = await api("sessions", { ...Object.fromEntries(query), offset }, { signal });
      showTrouble(null);
      if (!offset) fill(rows);
      rows.append(...found.sessions.map(row));
      const select = reasons.lastChild;
      const known = [...select.options].map((option) => option.value);
      select.append(...options("", found.stop_reasons.filter((name) => !known.includes(name))));
      const none = query.length ? "No session matches." : "This store has no sessions yet.";
      const more = h("button", { onclick: () => load(found.next) }, "Look further");
      fill(foot, found.next == null ? !rows.children.length && none : more);
    } catch (error) {
      showTrouble(error);
    }
  }
  load(0);
}

function row(session) {
  const link = h("a", { href: addressOf(session.id) }, session.title || "No message yet");
  return h(
    "tr",
    h("td", link, h("code", session.name)),
    h("td", session.owner),
    h("td", session.agent),
    h("td", statusOf(session)),
    h("td.number", short(session.tokens)),
    h("td.number", dollars(session.cost) || "unknown"),
    h("td.time", when(session.updated)),
  );
}
