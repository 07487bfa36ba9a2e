// Says what state the server is in: ready, loading, out of reach, or in want of a key.

import { hasKey, setKey } from "./api.js";
import { announce, byId, setText } from "./dom.js";
import { formatBytes, formatCount, formatSeconds } from "./format.js";

// The first report seen of the file that is being downloaded.
let download = null;

function showOnly(id) {
  for (const other of ["welcome", "notice", "key-form"]) byId(other).hidden = other !== id;
}

// `fraction` is undefined for no bar, and NaN for one whose end is not known.
export function showNotice(title, text, fraction) {
  if (byId("notice").hidden || byId("notice-title").textContent !== title) announce(title);
  showOnly("notice");
  setText(byId("notice-title"), title);
  setText(byId("notice-text"), text);
  const bar = byId("notice-progress");
  bar.hidden = fraction === undefined;
  if (Number.isFinite(fraction)) bar.value = fraction;
  else bar.removeAttribute("value");
}

function describeDownload({ file, done, total }) {
  const time = performance.now() / 1000;
  if (download?.file !== file || done < download.done) download = { file, done, time };
  const parts = [file, `${formatBytes(done)} of ${formatBytes(total)}`];
  if (time - download.time >= 1 && done > download.done && done < total) {
    const rate = (done - download.done) / (time - download.time);
    parts.push(`${formatBytes(rate)}/s`, `${formatSeconds((total - done) / rate)} left`);
  }
  return parts.join(" · ");
}

export function showLoading(status) {
  const { stage, done, total } = status;
  if (stage === "downloading") {
    showNotice("Downloading the model", describeDownload(status), done / total);
  } else {
    const count = `${formatCount(done)} of ${formatCount(total)} ${stage}`;
    showNotice("Loading the model", total > 0 ? count : "Looking for its files", done / total);
  }
}

export function showReady(model) {
  if (!byId("notice").hidden) announce("The model is ready");
  showOnly("welcome");
  const [title, text] = model.chats
    ? ["What would you like to ask?", `You are talking to ${model.name}.`]
    : ["Start a text", `${model.name} has no chat template, so it continues each text on its own.`];
  setText(byId("welcome-title"), title);
  setText(byId("welcome-text"), text);
}

// A refused key is forgotten, so that it is not sent again.
export function askForKey() {
  showOnly("key-form");
  byId("key-error").textContent = hasKey() ? "The server does not accept this key." : "";
  setKey(null);
  byId("key").focus();
}

export function startKeyForm({ onKey }) {
  byId("key-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    const key = byId("key").value.trim();
    // A browser would not put anything else in a header.
    if (!/^[ -~]+$/.test(key)) {
      byId("key-error").textContent = "A key has only ASCII characters.";
      return;
    }
    byId("key").value = "";
    setKey(key, byId("keep-key").checked);
    await onKey();
    if (byId("key-form").hidden) byId("prompt").focus();
  });
}
