// The address says who you are and what is open. Every link loads the page afresh, so reload,
// Back, Forward and new tabs need no code.

import { startChat } from "./chat.js";
import { startDesk } from "./desk.js";
import { $, showMissing } from "./dom.js";
import { user } from "./server.js";

const links = [...$("people").querySelectorAll("a")];
const me = links.find((link) => link.search === `?user=${user}`);
me?.setAttribute("aria-current", "true");

if (!me) showMissing("There is no such user. Choose one from the menu.");
else if ("manager" in me.dataset) startDesk();
else startChat(["What have I ordered?", `Please refund ${me.dataset.order}.`]);
