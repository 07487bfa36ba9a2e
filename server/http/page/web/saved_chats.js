// Keeps chats in the browser, and lists them in a dialog. The URL's fragment names the open chat,
// so a reload, a bookmark and the Back button all find it.

import { button, byId, element } from "./dom.js";
import { browserStore } from "./storage.js";

const PREFIX = "chat-";
const TITLE_LENGTH = 100;

export const newChatId = () => PREFIX + Math.random().toString(36).slice(2, 12);

export const isChatId = (id) => id.startsWith(PREFIX);

export const loadTurns = (id) => browserStore.read(id)?.turns ?? [];

// Returns whether the browser took it.
export function saveTurns(id, turns) {
  if (turns.length > 0) return browserStore.write(id, { time: Date.now(), turns });
  browserStore.remove(id);
  return true;
}

function listItem({ id, time, turns }, onDelete) {
  const title = turns[0].prompt.slice(0, TITLE_LENGTH);
  const day = new Date(time).toLocaleDateString("en", { month: "short", day: "numeric" });
  const label = [element("span", {}, title), element("small", {}, day)];
  const link = element("a", { href: `#${id}` }, label);
  if (location.hash === `#${id}`) link.setAttribute("aria-current", "page");
  link.addEventListener("click", () => byId("chats").close());
  const remove = () => {
    onDelete(id);
    saveTurns(id, []);
    showList(onDelete);
    byId("close-chats").focus();
  };
  return element("li", {}, link, button("Delete", remove, { "aria-label": `Delete ${title}` }));
}

function showList(onDelete) {
  const chats = browserStore
    .names()
    .filter(isChatId)
    .map((id) => ({ id, ...browserStore.read(id) }))
    .filter((chat) => chat.turns?.length > 0)
    .sort((one, other) => other.time - one.time);
  byId("chat-list").replaceChildren(...chats.map((chat) => listItem(chat, onDelete)));
  byId("chats-text").textContent =
    chats.length > 0 ? "They are kept in this browser, not on the server." : "There are none yet.";
}

export function startChatList({ onDelete }) {
  byId("open-chats").addEventListener("click", () => {
    showList(onDelete);
    byId("chats").showModal();
  });
}
