// The open conversation and its message box: sending, stopping, retrying and editing.

import { announce, byId } from "./dom.js";
import { newTurn, streamReply } from "./reply.js";
import { isChatId, loadTurns, newChatId, saveTurns, startChatList } from "./saved_chats.js";
import { TurnView } from "./turn_view.js";

const NOT_SAVED = "The browser would not save this chat. To make room, delete some under Chats.";
const MIN_REDRAW_MS = 30;
const SCROLL_SLACK_PX = 4;

const box = byId("prompt");
const scroller = byId("scroller");

let chat = null; // { id, turns, stopper }, where the stopper is set while a reply streams
let model = null; // null unless the server is ready
let onActivity = null;
let followedTo = 0; // the position to which the page itself last scrolled

const isTouchScreen = () => matchMedia("(pointer: coarse)").matches;

function updateComposer() {
  const send = byId("send");
  send.setAttribute("aria-label", chat.stopper ? "Stop" : "Send");
  send.setAttribute("aria-disabled", !chat.stopper && !(model && box.value.trim()));
  send.querySelector("use").setAttribute("href", chat.stopper ? "#i-stop" : "#i-send");
}

function setDraft(text) {
  if (box.value !== text) box.value = text;
  box.style.height = "auto";
  if (text) box.style.height = `${box.scrollHeight}px`;
  updateComposer();
}

function scrollToEnd() {
  scroller.scrollTop = scroller.scrollHeight;
  followedTo = scroller.scrollTop;
}

// Keeps the end in view through a change, unless the reader has scrolled up from it.
function followEnd(change) {
  const below = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
  const follows = Math.min(below, followedTo - scroller.scrollTop) < SCROLL_SLACK_PX;
  change?.();
  if (follows) scrollToEnd();
  else followedTo = Infinity;
}

// Returns a function that asks for `work` to be done soon. The pauses grow with its cost, so a long
// reply takes at most a fifth of the browser's time.
function throttle(work) {
  let pause = 0;
  let timer = null;
  const run = () => {
    const began = performance.now();
    work();
    pause = Math.max(MIN_REDRAW_MS, 4 * (performance.now() - began));
    timer = null;
  };
  return () => (timer ??= setTimeout(run, pause));
}

function addView(turn, streaming) {
  const view = new TurnView(turn, { onRetry: retry, onEdit: edit });
  view.update(streaming);
  byId("turns").append(view.node);
  return view;
}

async function ask(prompt) {
  const asking = chat;
  const earlier = [...chat.turns];
  const turn = newTurn(prompt, model);
  chat.turns.push(turn);
  chat.stopper = new AbortController();
  history.replaceState(null, "", `#${chat.id}`);
  saveTurns(chat.id, chat.turns);
  const view = addView(turn, true);
  updateComposer();
  scrollToEnd();
  announce("Answering");
  onActivity();

  let streaming = true;
  const onChange = throttle(() => streaming && followEnd(() => view.update(true)));
  await streamReply(turn, { earlier, model, signal: chat.stopper.signal, onChange });
  streaming = false;
  asking.stopper = null;
  onActivity();
  if (asking !== chat) return;
  if (!saveTurns(chat.id, chat.turns)) turn.error ||= NOT_SAVED;
  followEnd(() => view.update(false));
  updateComposer();
  announce(view.spokenText());
}

function send() {
  const prompt = box.value;
  if (!model || chat.stopper || !prompt.trim()) return;
  setDraft("");
  ask(prompt);
}

// Returns its prompt. The saved chat keeps the turn until another is sent.
function takeBackLastTurn() {
  byId("turns").lastChild.remove();
  return chat.turns.pop().prompt;
}

function retry() {
  if (!model) return;
  ask(takeBackLastTurn());
  // The button has gone. Focus in the box would open a touch keyboard over the reply.
  (isTouchScreen() ? scroller : box).focus();
}

function edit() {
  setDraft([takeBackLastTurn(), box.value].filter(Boolean).join("\n\n"));
  box.focus();
}

// Stops a reply that is under way, and keeps what it has so far.
function leaveChat() {
  if (!chat?.stopper) return;
  chat.stopper.abort();
  saveTurns(chat.id, chat.turns);
}

function openChatOfUrl() {
  leaveChat();
  const named = location.hash.slice(1);
  const id = isChatId(named) ? named : newChatId();
  chat = { id, turns: loadTurns(id), stopper: null };
  byId("turns").replaceChildren();
  for (const turn of chat.turns) addView(turn, false);
  updateComposer();
  scrollToEnd();
}

function newChat() {
  if (location.hash) history.pushState(null, "", location.pathname + location.search);
  openChatOfUrl();
  box.focus();
}

function onKeyInBox(event) {
  // A touch keyboard has no Shift+Enter, and an input method uses Enter to accept a word.
  const composing = event.isComposing || event.keyCode === 229;
  if (event.key !== "Enter" || event.shiftKey || composing) return;
  if (isTouchScreen() && !event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  send();
}

export function setChatModel(ready) {
  model = ready;
  if (model) box.placeholder = model.chats ? "Write a message" : "Write the start of a text";
  updateComposer();
}

export const isReplying = () => Boolean(chat.stopper);

// `onActivity` is called when a reply starts or ends.
export function startChat(callbacks) {
  ({ onActivity } = callbacks);
  openChatOfUrl();
  startChatList({ onDelete: (id) => id === chat.id && newChat() });
  box.addEventListener("input", () => setDraft(box.value));
  box.addEventListener("keydown", onKeyInBox);
  byId("new-chat").addEventListener("click", newChat);
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (chat.stopper) chat.stopper.abort();
    else send();
  });
  addEventListener("keydown", (event) => {
    const taken = event.isComposing || document.querySelector("dialog[open]");
    if (event.key === "Escape" && !taken) chat.stopper?.abort();
  });
  new ResizeObserver(() => followEnd()).observe(scroller);
  addEventListener("hashchange", openChatOfUrl);
  addEventListener("pagehide", leaveChat);
}
