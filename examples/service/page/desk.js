// A manager's view. New requests go at the end, and settled ones stay where they are until they
// are cleared. So no button ever slides under the pointer between the two halves of a double click.

import { approvalCard } from "./cards.js";
import { $, fill, showTitle } from "./dom.js";
import { get, poll, post, user } from "./server.js";

export function startDesk() {
  const cards = new Map();
  history.replaceState(null, "", `?${new URLSearchParams({ user })}`);
  $("desk").hidden = false;
  const refresh = poll(async () => {
    const waiting = new Map((await get("waiting")).map((each) => [each.request.id, each]));
    for (const [id, each] of waiting) if (!cards.has(id)) cards.set(id, addCard(each, refresh));
    for (const [id, update] of cards) update(waiting.get(id));
    showTitle(waiting.size ? `Approvals (${waiting.size})` : "Approvals");
    $("nothing").hidden = cards.size > 0;
    $("clear").hidden = cards.size === waiting.size;
  });
}

// Returns a function that takes the request as it now stands, or nothing if it no longer waits.
function addCard(waiting, refresh) {
  const form = $("answer").content.firstElementChild.cloneNode(true);
  const [controls, outcome] = form.children;
  let card = $("approvals").appendChild(approvalCard(waiting, form));
  let isAnswered = false;

  async function answer(body, done) {
    isAnswered = controls.disabled = true;
    fill(outcome, "Sending…");
    outcome.focus({ preventScroll: true }); // and not the next button, which a second Enter would press
    try {
      await post(`approvals/${waiting.request.id}`, body);
      fill(outcome, done);
      refresh();
    } catch (error) {
      if (error.status === 404) return fill(outcome, "Too late: it was withdrawn, or answered elsewhere.");
      isAnswered = controls.disabled = false; // the server takes the same answer twice as one
      fill(outcome, `Not confirmed. ${error.message} Try again.`);
    }
  }

  form.approve.onclick = () => answer({ approve: true }, "Approved.");
  form.onsubmit = (event) => {
    event.preventDefault();
    answer({ approve: false, text: form.reason.value.trim() }, "Denied.");
  };

  return (now) => {
    if (isAnswered) return;
    if (controls.disabled !== !now) fill(outcome, now ? "" : "Withdrawn, or answered elsewhere.");
    controls.disabled = !now;
    if (now && JSON.stringify(now) !== JSON.stringify(waiting)) {
      const stale = card;
      [waiting, card] = [now, approvalCard(now, form)];
      stale.replaceWith(card);
    }
  };
}
