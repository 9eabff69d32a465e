// The conversation, and the box that adds to it.

import { canSend, hasAttachments, takeAttachments } from "./attachments.js";
import { byId } from "./dom.js";
import { readSettings } from "./settings.js";
import { Turn } from "./turn.js";

const NEAR_END_PX = 24;
const IME_KEY_CODE = 229;

const transcript = byId("transcript");
const message = byId("message");
let turns = [];
let isFollowing = true; // the view moves with the end of the conversation

export function startChat() {
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    send();
  };
  message.oninput = fitMessage;
  message.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || isForInputMethod(event)) return;
    event.preventDefault();
    send();
  };
  document.onkeydown = (event) => {
    if (event.key === "Escape" && !isForInputMethod(event)) stop();
  };
  byId("stop").onclick = () => {
    stop();
    message.focus();
  };
  followEnd();
}

export function clearChat() {
  stop();
  turns = [];
  takeAttachments();
  byId("turns").replaceChildren();
  message.focus();
}

// Safari ends a composition before the key that ended it arrives, and only the code tells.
const isForInputMethod = (event) => event.isComposing || event.keyCode === IME_KEY_CODE;
const isBusy = () => turns.length > 0 && !turns.at(-1).reply.isComplete;

function stop() {
  if (isBusy()) turns.at(-1).reply.stop();
}

function send() {
  if (isBusy() || byId("send").disabled || !(message.value.trim() || hasAttachments()) || !canSend()) return;
  const settings = readSettings();
  if (!settings) return;
  const turn = new Turn(message.value, takeAttachments(), retry);
  turns.push(turn);
  byId("turns").append(turn.node);
  message.value = "";
  fitMessage();
  answer(settings);
}

function retry() {
  const settings = readSettings();
  if (settings) answer(settings);
}

async function answer({ system, ...fields }) {
  const messages = system ? [{ role: "system", content: system }] : [];
  // An unanswered question is left out, as many templates refuse two in a row.
  for (const turn of turns.slice(0, -1)) {
    if (turn.reply.text) messages.push({ role: "user", content: turn.content }, turn.reply.message());
    else turn.showLeftOut();
  }
  messages.push({ role: "user", content: turns.at(-1).content });

  const answered = turns.at(-1).ask({ ...fields, messages });
  isFollowing = true;
  message.focus();
  showButton();
  await answered;
  showButton();
}

function showButton() {
  if (document.activeElement === byId("stop")) message.focus();
  byId("send").hidden = isBusy();
  byId("stop").hidden = !isBusy();
}

function fitMessage() {
  message.style.height = "auto";
  message.style.height = `${message.scrollHeight}px`;
}

// Scrolling up stops it, and scrolling back to the end resumes it.
function followEnd() {
  let lastTop = 0;
  transcript.onscroll = () => {
    const { scrollTop, scrollHeight, clientHeight } = transcript;
    isFollowing =
      scrollHeight - scrollTop - clientHeight < NEAR_END_PX || (isFollowing && scrollTop >= lastTop);
    lastTop = scrollTop;
  };
  const observer = new ResizeObserver(() => {
    if (!isFollowing) return;
    transcript.scrollTop = transcript.scrollHeight;
    lastTop = transcript.scrollTop;
  });
  for (const resized of [byId("turns"), transcript]) observer.observe(resized);
}
