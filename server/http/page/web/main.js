// Starts the page's parts, and feeds them the server's status.

import { ServerError, fetchStatus } from "./api.js";
import { isReplying, setChatModel, startChat } from "./chat.js";
import { byId, setText } from "./dom.js";
import { askForKey, showLoading, showNotice, showReady, startKeyForm } from "./notice.js";
import { showPanel, startPanel } from "./panel.js";
import { fitSettingsTo, startSettings } from "./settings.js";

const BUSY_POLL_MS = 500;
const IDLE_POLL_MS = 2000;

let timer = null;
let latestPoll = 0;

function showStatus(status) {
  const ready = status?.state === "ready" ? status : null;
  setChatModel(ready?.model ?? null);
  showPanel(ready);
  if (ready) {
    setText(byId("model-name"), ready.model.name);
    fitSettingsTo(ready.model);
    showReady(ready.model);
  } else if (status) {
    showLoading(status);
  }
}

async function poll() {
  clearTimeout(timer);
  const own = ++latestPoll;
  const [status, error] = await fetchStatus().then((got) => [got], (error) => [null, error]);
  if (own !== latestPoll) return;
  showStatus(status);
  // The server counts each refusal, so polling waits until there is a key.
  if (error?.status === 401) {
    askForKey();
    return;
  }
  if (error instanceof ServerError) showNotice("The server is not available", error.message);
  else if (error) showNotice("The server does not answer", "This page keeps trying to reach it.");
  const busy = status && (status.state !== "ready" || status.running > 0 || isReplying());
  if (!document.hidden) timer = setTimeout(poll, busy ? BUSY_POLL_MS : IDLE_POLL_MS);
}

document.addEventListener("visibilitychange", () => {
  if (!document.hidden && byId("key-form").hidden) poll();
});

startPanel();
startSettings({ onKeyForgotten: poll });
startKeyForm({ onKey: poll });
startChat({ onActivity: poll });
poll();
