// A session's events, each once and in order.
//
// Over HTTP/1.1 a browser gives all of a site's tabs six connections, and a stream holds one. So
// only the tab that was used last keeps its stream open. The others open one briefly to catch up.

import { urlOf } from "./server.js";

const CATCH_UP_MS = 300;

export function follow(session, onEvent) {
  const tabs = new BroadcastChannel("stream");
  let source, timer;
  let after = -1;
  let isInUse = false;

  function close() {
    clearTimeout(timer);
    source?.close();
    source = null;
    onEvent({ kind: "stream_closed" });
  }

  function closeSoon() {
    clearTimeout(timer);
    timer = setTimeout(() => isInUse || close(), CATCH_UP_MS);
  }

  function open() {
    if (source) return;
    source = new EventSource(urlOf(`${session}/events`, { after }));
    source.onopen = closeSoon;
    source.onerror = close; // it would not retry after a 503, so the caller's poll opens it again
    source.onmessage = ({ data, lastEventId }) => {
      const event = JSON.parse(data);
      if (lastEventId && Number(lastEventId) !== after) { // deltas have no id of their own
        after = Number(lastEventId);
        closeSoon();
      }
      const isFromChild = event.origin.length > 0;
      if (!isFromChild && (isInUse || event.kind !== "text_delta")) onEvent(event);
    };
  }

  function claim() {
    isInUse = true;
    tabs.postMessage("mine");
  }

  tabs.onmessage = () => {
    isInUse = false;
    close();
  };
  for (const use of ["focus", "pointerdown", "keydown"]) addEventListener(use, claim);
  addEventListener("pagehide", close);
  if (!document.hidden) claim();
  return { open, close };
}
