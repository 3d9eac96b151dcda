// A customer's view. What was said comes from the event stream, and where things stand from a poll.

import { approvalCard, queuedText } from "./cards.js";
import { startComposer } from "./composer.js";
import { $, element, fill, showMissing, showTitle } from "./dom.js";
import { showEvent } from "./log.js";
import { get, poll, post, user } from "./server.js";
import { follow } from "./stream.js";

const STATUSES = { idle: "", running: "Working…", awaiting_input: "Waiting" };

const addressOf = (chat) => `?${new URLSearchParams(chat ? { user, chat } : { user })}`;
const newId = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

export function startChat(examples) {
  const given = new URLSearchParams(location.search).get("chat");
  const id = given || newId();
  const session = `sessions/${encodeURIComponent(id)}`;
  let isNew = !given; // the first message creates it, so New leaves no empty conversations
  let unconfirmed;

  const stream = follow(session, (event) => {
    showEvent(event);
    if (["message_added", "completed", "stopped"].includes(event.kind)) refresh();
  });

  async function send(text) {
    // If only the reply was lost, the same key keeps a second try from being a second message.
    if (unconfirmed?.text !== text) unconfirmed = { text, key: newId() };
    await post(`${session}/messages`, { text }, { "Idempotency-Key": unconfirmed.key });
    [unconfirmed, isNew] = [null, false];
    history.replaceState(null, "", addressOf(id));
    $("welcome").hidden = true;
    stream.open();
    refresh();
  }

  async function cancel() {
    const { queued } = await post(`${session}/cancel`);
    refresh();
    return queued;
  }

  async function load() {
    const sessions = await get("sessions");
    fill($("list"), ...sessions.map((each) => link(each, id)));
    if (isNew) return showTitle("New conversation");
    const state = await stateOf(id, session);
    if (!state) return showMissing(`${user} has no such conversation. Choose one, or press New.`);
    showTitle(sessions.find((each) => each.id === id)?.title || "Conversation");
    const waiting = state.pending.length ? await get("waiting") : [];
    showState(state, waiting.filter((each) => each.session_id === id));
    stream.open();
  }

  const refresh = poll(() => load().catch((error) => {
    stream.close(); // it may be dead without knowing
    throw error;
  }));

  history.replaceState(null, "", addressOf(given));
  $("new").href = addressOf();
  $("new").hidden = $("chats").hidden = $("chat").hidden = false;
  $("welcome").hidden = !isNew;
  startComposer({ send, cancel, examples });
}

async function stateOf(id, session) {
  if (/^\.+$|\//.test(id)) return null; // it would address another route
  try {
    return await get(session);
  } catch (error) {
    if (error.status === 404 || error.status === 422) return null;
    throw error;
  }
}

function link({ id, title, status }, openId) {
  const made = element("a", "", element("span", "", title || "Untitled"));
  made.append(element("small", status, STATUSES[status]));
  made.href = addressOf(id);
  if (id === openId) made.setAttribute("aria-current", "page");
  return made;
}

function showState({ status, queued, jobs, plan, usage, max_total_tokens: limit }, approvals) {
  const waits = jobs.map((job) => element("p", "card", `Waiting for the carrier to collect ${job.arguments.order_id}.`));
  const advice = "Waiting for a manager. Cancel, or any new message, withdraws the request.";
  waits.push(...approvals.map((each) => approvalCard(each, element("p", "quiet", advice))));
  if (!approvals.length) {
    const when = status === "running" ? "Queued until this step ends" : "Queued until your next message";
    waits.push(...queuedText(queued, `${when}. Cancel takes it back.`));
  }
  fill($("waiting"), ...waits);
  fill($("status"), status === "running" ? STATUSES.running : "");
  $("cancel").disabled = status === "idle" && !queued.length && !jobs.length;

  fill($("plan"), ...(plan?.items ?? []).map((item) => element("li", item.status, item.text)));
  fill($("budget"), `${usage.total_tokens.toLocaleString()} of ${limit?.toLocaleString() ?? "any"} tokens`);
  $("meter").value = limit ? usage.total_tokens / limit : 0;
  $("progress").hidden = $("chat").hidden = false;
  $("missing").hidden = true;
}
