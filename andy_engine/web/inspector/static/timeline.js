// Journal entries as runs, turns and calls. Each child has a lane inside its parent's.

import { addressOf, attachments, dollars, duration, fill, h, short, when, whole, words } from "./common.js";
import { Course } from "./course.js";

// The entries that are one line each: a tone, a label and perhaps some text.
const LINES = {
  notice: (e) => ["", `Notice: ${words(e.topic)}`, e.text],
  reminded: (e) => ["", "Reminder", e.text],
  masked: () => ["masked", "Mask", "Older results left the view."],
  clipped: (e) => ["masked", "Clip", `The latest results were cut to ${whole(e.chars)} characters.`],
  images_hidden: () => ["masked", "Images hidden", "Older images and files left the view."],
  images_withheld: () => ["warn", "Images withheld", "The provider refused them."],
  reasoning_withheld: () => ["warn", "Reasoning withheld", "The provider refused it."],
  checkpoint: () => ["checkpoint", "Checkpoint", "A record took the place of earlier messages."],
  cleared: () => ["checkpoint", "Cleared", "The model starts afresh."],
  overflowed: (e) => ["warn", "Too long", `The request did not fit ${whole(e.window)} tokens.`],
  input_cut: (e) => ["warn", "Input cut", `The server reads only ${whole(e.window)} tokens.`],
  filtered: (e) => ["bad", "Refused", e.reason],
  handed_off: (e) => ["handed_off", "Handoff", `${e.by ?? "The agent"} → ${e.to}`],
  answer_replaced: (e) => ["", "Answer replaced", e.text],
  plan_revised: (e) => ["", "Plan", e.plan.items.map((item) => `[${words(item.status)}] ${item.text}`).join("\n")],
  note_written: (e) => ["", `Note ${e.number}`, e.text || "Deleted."],
  woken: () => ["", "Woken", "A result, a timer or the host started this run."],
  damaged: () => ["bad", "Damaged", "This entry cannot be read."],
};

const forWhat = (needs) => needs.length && `for ${new Intl.ListFormat("en").format(needs)}`;

export class Timeline {
  constructor(id, turnAt) {
    Object.assign(this, { id, turnAt, node: h(".lane") });
    this.clear();
  }

  // The entries `before` the page are not shown.
  clear(before = []) {
    fill(this.node);
    [this.course, this.reservedFor] = [new Course(), new Map()];
    before.forEach((row) => this.course.add(row));
    this.lanes = new Map([["", { node: this.node }]]);
    [this.calls, this.asked, this.byRef, this.unnumbered] = [new Map(), new Map(), new Map(), []];
  }

  number() {
    for (const [ref, label] of this.unnumbered) {
      const text = `Turn ${this.turnAt(ref) ? whole(this.turnAt(ref)) : ""}`;
      if (label.textContent !== text) label.textContent = text;
    }
  }

  select(ref) {
    const chosen = this.byRef.get(ref);
    if (chosen !== this.chosen) {
      this.chosen?.removeAttribute("aria-current");
      chosen?.setAttribute("aria-current", "true");
      for (let above = chosen; (above = above?.parentElement.closest("details")); ) above.open = true;
    }
    return (this.chosen = chosen);
  }

  add(row) {
    const { entry, path } = row;
    const lane = this.lane(path);
    if (Object.hasOwn(LINES, entry.kind)) lane.node.append(this.line(row, ...LINES[entry.kind](entry)));
    else this[`on_${entry.kind}`]?.(entry, row, lane);
    if (["overflowed", "filtered", "run_suspended", "run_ended"].includes(entry.kind)) lane.unanswered = null;
    this.course.add(row);
  }

  lane(path, about = "") {
    const name = path.join("/");
    if (!this.lanes.has(name)) {
      const [node, state] = [h(".lane"), h("span")];
      const summary = h("summary", h("b", `Child ${path.at(-1)}`), h("span.clip", about), state);
      this.lane(path.slice(0, -1)).node.append(h("details.child", { open: true }, summary, node));
      this.lanes.set(name, { node, state });
    }
    return this.lanes.get(name);
  }

  link(selector, { ref, at }, ...parts) {
    const node = h(`a.${selector}`, { href: addressOf(this.id, ref), title: when(at) }, parts);
    this.byRef.set(ref, node);
    return node;
  }

  line(row, tone, label, text) {
    return this.link(`line.${tone}`, row, h("b", label), h("span.clip", text));
  }

  rule(row, lane, tone, label, text) {
    return lane.node.appendChild(this.link(`rule.${tone}`, row, h("b", label), h("span", text)));
  }

  // An answer or a result shows under its call, above this rule. So one rule tells the whole wait.
  endWait(row, lane) {
    const { at, needs } = this.course.of(row.path);
    if (!needs) return null;
    const rule = lane.wait ?? this.rule(row, lane, "warn");
    fill(rule, h("b", `Waited ${duration(row.at - at)}`), h("span", forWhat(needs)));
    lane.wait = null;
    return rule;
  }

  // The journal does not say when these calls stopped, so they have no duration.
  cutCalls(lane, why) {
    for (const call of this.calls.values()) {
      if (call.lane === lane && call.isRunning) fill(Object.assign(call, { isRunning: false, started: null, why }).time, why);
    }
  }

  // What was going on in a process that is gone.
  lose(lane) {
    this.cutCalls(lane, "cut short");
    const turn = lane.unanswered;
    if (turn) {
      turn.lost = h("span.clip", !turn.figures.textContent && "No charge was recorded.");
      turn.node.append(h(".line.lost.bad", h("b", "Request lost"), turn.lost));
    }
    lane.turn = lane.unanswered = null;
  }

  on_activation(entry, row) {
    if (!row.path.length) this.lanes.forEach((lane) => this.lose(lane));
  }

  on_run_started(entry, row, lane) {
    lane.turn = lane.unanswered = null;
    if (!row.path.length) this.rule(row, lane, "", entry.agent ? `Run of ${entry.agent}` : "Run", when(row.at));
  }

  on_run_resumed(entry, row, lane) {
    const { phase } = this.course.of(row.path);
    const wait = this.endWait(row, lane);
    if (wait) this.byRef.set(row.ref, wait);
    else if (phase === "working") this.rule(row, lane, "bad", "Resumed after a crash", when(row.at));
    else if (phase !== "begun") this.rule(row, lane, "", "Resumed", when(row.at)); // or it was only staged
  }

  on_run_suspended(entry, row, lane) {
    if (entry.stop_reason === "awaiting_input") {
      lane.wait = this.rule(row, lane, "warn", "Waiting", forWhat(this.course.needs(row.path)));
      for (const call of this.calls.values()) if (call.lane === lane) call.isRunning = false;
    } else {
      this.cutCalls(lane, "cut short");
      this.rule(row, lane, "warn", "Interrupted", entry.scope_raised);
    }
  }

  on_run_ended({ stop_reason: reason, detail, elapsed }, row, lane) {
    const tone = { completed: "good", cancelled: "warn" }[reason] ?? "bad";
    const label = words(reason).replace(/^./, (first) => first.toUpperCase());
    this.endWait(row, lane);
    if (lane.state) fill(lane.state, h(`span.pill.${tone}`, words(reason)));
    this.rule(row, lane, tone, label, [elapsed && duration(elapsed), detail].filter(Boolean).join(" · "));
  }

  on_window_opened(entry, row, lane) {
    this.rule(row, lane, "checkpoint", "New window", "");
  }

  on_user(entry, row, lane) {
    const attached = attachments(entry);
    const label = h("b", row.path.length ? "Task" : "User", attached && ` · ${attached}`);
    lane.node.append(this.link("user", row, label, h("span.prose", entry.text)));
  }

  on_delegated(entry, row) {
    const path = [...row.path, entry.child];
    this.lanes.delete(path.join("/"));
    this.lane(path, entry.type);
  }

  // An imported reply, or one at the top of the page, has no start before it.
  turn(row, lane) {
    if (!lane.turn) {
      const [label, model, tags, figures] = [h("b", "Turn"), h("span.model"), h("span"), h("span.figures")];
      const head = this.link("turn-head", row, label, model, tags, figures);
      lane.turn = { head, model, tags, figures, node: h("article.turn", head) };
      lane.node.append(lane.turn.node);
      if (!row.path.length) this.unnumbered.push([row.ref, label]);
    }
    return lane.turn;
  }

  on_turn_started(entry, row, lane) {
    lane.turn = null;
    lane.unanswered = this.turn(row, lane);
    fill(lane.turn.model, entry.model);
  }

  on_reserved({ key }, row, lane) {
    if (lane.unanswered) this.reservedFor.set(key, lane.unanswered);
  }

  on_turn_dropped(entry, row, lane) {
    lane.turn?.node.remove();
    lane.turn = lane.unanswered = null;
  }

  on_requested({ prompt_kept: prompt, declarations, fields, messages }, row, lane) {
    if ("max_result_chars" in fields) return; // the first, in which everything is new
    const changed = { prompt, tools: declarations || fields.tools, messages };
    const names = Object.keys(changed).filter((name) => changed[name]);
    fill(this.turn(row, lane).tags, names.map((name) => h("span.pill.warn", `${name} changed`)));
  }

  on_attempt_failed({ model, status, error_kind: kind, detail, seconds, purpose }, row, lane) {
    const text = `${model}, ${status ?? kind}, after ${duration(seconds)}: ${detail}`;
    const isOfTurn = purpose === "turn";
    const line = this.line(row, "bad", isOfTurn ? "Failed attempt" : `Failed ${purpose}`, text);
    (isOfTurn ? this.turn(row, lane) : lane).node.append(line);
  }

  on_spent(entry, row, lane) {
    const { model, usage, seconds, purpose, settles } = entry;
    const about = usage.estimated ? "~" : "";
    const tokens = `${about}${short(usage.input_tokens)} in · ${short(usage.output_tokens)} out`;
    const text = [tokens, dollars(usage.cost), seconds && duration(seconds)].filter(Boolean).join(" · ");
    if (this.course.isLost(entry)) {
      const [lost, charged] = [this.reservedFor.get(settles)?.lost, `Charged what it had reserved: ${text}`];
      if (lost && !lost.textContent.startsWith("Charged")) fill(lost, charged);
      else lane.node.append(this.line(row, "lost.bad", "Request lost", `${model} · ${charged}`));
    } else if (lane.turn && (purpose === "turn" || !purpose)) {
      fill(lane.turn.model, model);
      fill(lane.turn.figures, text);
    } else if (purpose !== "turn") {
      lane.node.append(this.line(row, "", purpose ? `Model ${purpose}` : "Charge", `${model} · ${text}`));
    }
  }

  on_assistant(entry, row, lane) {
    const { head, node, tags } = this.turn(row, lane);
    lane.turn = lane.unanswered = null;
    head.href = addressOf(this.id, row.ref);
    this.byRef.set(row.ref, head);
    if (entry.finish !== "stop") tags.append(h("span.pill.warn", words(entry.finish)));
    if (entry.reasoning) node.append(h("p.prose.reasoning", entry.reasoning));
    if (entry.text.trim()) node.append(h("p.prose", entry.text));
    for (const { key, name, arguments: given, broken_arguments: broken } of entry.tool_calls) {
      const [time, what] = [h("span.figures"), h("code.clip", h("b", name), " ", broken ?? given)];
      const call = { lane, time, node: h(".call", h(".call-head", what, time)) };
      this.calls.set(key, call);
      node.append(call.node);
    }
  }

  under(key, lane) {
    return (this.calls.get(key) ?? lane).node;
  }

  on_call_started(entry, row) {
    const call = this.calls.get(entry.call_key);
    if (call) fill(Object.assign(call, { started: row.at, isRunning: true, why: "" }).time, "started");
  }

  on_call_revised(entry, row, lane) {
    this.under(entry.call_key, lane).append(this.line(row, "warn", "Ran as", `${entry.name} ${entry.arguments}`));
  }

  on_job_started({ call, due }, row, lane) {
    Object.assign(this.calls.get(call.key) ?? {}, { isRunning: false }); // a job outlives its process
    this.under(call.key, lane).append(this.line(row, "warn", "Job started", due && `due ${when(due)}`));
  }

  on_request(entry, row, lane) {
    const place = this.under(entry.call_key, lane);
    this.asked.set(entry.id, [place, entry.type]);
    place.append(this.line(row, "warn", entry.type === "approval" ? "Needs approval" : "Question", entry.text));
  }

  on_answered({ request_id: id, is_granted: isGranted, text, note, by }, row, lane) {
    const [place, type] = this.asked.get(id) ?? [lane.node];
    const verdict = isGranted ? (type === "approval" ? "Approved" : "Answered") : "Denied";
    const said = [text !== "once" && text, note].filter(Boolean).join(" · ");
    place.append(this.line(row, isGranted ? "good" : "bad", by ? `${verdict} by ${by}` : verdict, said));
  }

  on_tool({ call_key: key, result }, row, lane) {
    const call = this.calls.get(key);
    const figures = [result.size > 999 && `${whole(Math.round(result.size / 1000))} kB`, call?.started ? duration(row.at - call.started) : call?.why];
    if (call) fill(Object.assign(call, { isRunning: false }).time, figures.filter(Boolean).join(" · "));
    const mark = result.outcome_unknown ? "Outcome unknown" : result.is_error ? "✕" : "↳";
    this.under(key, lane).append(this.line(row, result.is_error ? "result.bad" : "result", mark, result.text));
  }
}
