// The message box and its buttons. What was typed is either sent or left in the box.

import { $, element, fill } from "./dom.js";

export function startComposer({ send, cancel, examples }) {
  const box = $("text");
  const scroller = $("scroller"); // a reversed column: 0 is the end, and stays the end as it grows
  const giveBack = (...texts) => (box.value = [...texts, box.value].filter(Boolean).join("\n"));

  $("composer").onsubmit = oneAtATime(async () => {
    const text = box.value.trim();
    if (!text) return;
    box.value = "";
    scroller.scrollTop = 0;
    await send(text).catch((error) => {
      giveBack(text);
      const verdict = error.status ? "Not sent." : "It may not have arrived, and is safe to send again.";
      fill($("problem"), `${error.message} ${verdict}`);
    });
  });

  $("cancel").onclick = oneAtATime(() => cancel().then(
    (queued) => giveBack(...queued),
    (error) => fill($("problem"), `Not cancelled. ${error.message}`),
  ));

  box.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    $("composer").requestSubmit();
  };

  for (const example of examples) {
    $("examples").appendChild(element("button", "", example)).onclick = () => {
      box.value = example;
      box.focus();
    };
  }

  scroller.onscroll = () => ($("latest").hidden = scroller.scrollTop > -40);
  $("latest").onclick = () => {
    scroller.scrollTop = 0;
    box.focus();
  };

  // Unsent text outlives a reload, or a look at another conversation.
  addEventListener("pagehide", () => sessionStorage.setItem(location.search, box.value));
  addEventListener("pageshow", () => {
    box.value ||= sessionStorage.getItem(location.search) ?? "";
    sessionStorage.removeItem(location.search);
  });
  box.focus();
}

function oneAtATime(action) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    $("text").focus();
    if (isBusy) return;
    isBusy = true;
    fill($("problem"));
    await action().finally(() => (isBusy = false));
  };
}
