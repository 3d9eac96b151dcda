// Events, as lines of the conversation.

import { describe } from "./cards.js";
import { $, element, fill } from "./dom.js";

const SPENT = "The budget does not cover another reply. Start a new conversation. " +
  "If that stops too, the shop has spent its budget for the month.";
const STUCK = "The assistant kept repeating itself, and was stopped. Try asking in another way.";
const LIMIT = "The assistant reached its limit for one message. Send another to carry on.";
const STOPS = {
  token_budget_exceeded: SPENT,
  cost_budget_exceeded: SPENT,
  no_progress: STUCK,
  continuation_no_progress: STUCK,
  provider_error: "The model failed to answer. Send a message to try again.",
  empty_response: "The model gave an empty answer. Send a message to try again.",
  content_filtered: "The model's content filter refused this. Try asking in another way.",
  context_overflow: "This conversation is too long for the model. Start a new one.",
  error: "Something went wrong on the server. Send a message to try again.",
};

let isPaused = false;

const add = (line) => $("log").append(line);

function dropDraft() {
  $("draft").replaceChildren();
  delete $("draft").dataset.retrying;
}

export function showEvent(event) {
  if (event.window_number) {
    fill($("window"), `Window ${event.window_number}, turn ${event.total_turns} of the last run`);
  }
  switch (event.kind) {
    case "window_started":
      isPaused = false;
      break;
    case "message_added":
      add(element("p", "bubble mine", event.message.text));
      break;
    case "text_delta":
      if ("retrying" in $("draft").dataset) dropDraft();
      $("draft").append(event.text);
      break;
    case "attempt_discarded":
      $("draft").dataset.retrying = "";
      $("draft").replaceChildren("The model failed to answer. Trying again…");
      break;
    case "stream_closed": // deltas are not stored, so the draft would have a gap
      dropDraft();
      break;
    case "model_replied":
      dropDraft();
      if (event.message.text.trim()) add(element("p", "bubble", event.message.text));
      break;
    case "tool_called":
      if (event.call.name !== "update_plan") add(toolLine(event));
      break;
    case "stopped":
      dropDraft();
      showStop(event.result.stop_reason);
  }
}

function showStop(reason) {
  if (reason === "awaiting_input") isPaused = true;
  else if (reason !== "cancelled") add(element("p", "failure", STOPS[reason] ?? LIMIT));
  else if (!isPaused) add(element("p", "step", "Cancelled.")); // a paused call has its own line
}

function toolLine({ call, result }) {
  const what = describe(call.name, JSON.parse(call.arguments));
  if (!result.is_error) {
    return element("details", "step", element("summary", "", what), element("pre", "", result.text));
  }
  const why = result.text // it is worded for the model
    .replace(/^Error: /, "")
    .replace(/^\w+ was refused: the user declined\./, "Denied by a manager.")
    .replace(/^The run was interrupted before this call started\./, "Withdrawn.");
  return element("p", "step failed", `${what}: ${why}`);
}
