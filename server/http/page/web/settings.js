// The settings dialog. A field that is empty is left out of requests.

import { hasKey, setKey } from "./api.js";
import { byId } from "./dom.js";
import { browserStore } from "./storage.js";

// The server's default for a plain completion is 16 tokens, which is too few to read.
const CONTINUATION_TOKENS = 256;

const form = byId("settings-form");
const fields = [...form.elements].filter((field) => field.name);
const isSet = (field) => field.value !== "" && field.validity.valid;

function applyTheme() {
  document.documentElement.dataset.theme = form.elements.theme.value;
}

function save() {
  const values = fields.filter(isSet).map((field) => [field.name, field.value]);
  browserStore.write("settings", Object.fromEntries(values));
  applyTheme();
}

export const systemPrompt = () => form.elements.system.value.trim();

export function requestFields(model) {
  const request = model.chats ? {} : { max_tokens: CONTINUATION_TOKENS };
  for (const field of fields.filter(isSet)) {
    if (field.type === "number") request[field.name] = field.valueAsNumber;
  }
  const effort = form.elements.reasoning_effort;
  if (model.reasons && isSet(effort)) request.reasoning_effort = effort.value;
  return request;
}

// Hides the settings that this model has no use for.
export function fitSettingsTo(model) {
  byId("system-field").hidden = !model.chats;
  byId("thinking-field").hidden = !model.reasons;
  form.elements.max_tokens.placeholder = model.chats ? "Default" : CONTINUATION_TOKENS;
}

export function startSettings({ onKeyForgotten }) {
  const saved = browserStore.read("settings");
  for (const field of fields) field.value = saved?.[field.name] ?? "";
  applyTheme();
  form.addEventListener("input", save);
  byId("open-settings").addEventListener("click", () => {
    byId("forget-key").hidden = !hasKey();
    byId("settings").showModal();
  });
  byId("reset-settings").addEventListener("click", () => {
    form.reset();
    save();
  });
  byId("forget-key").addEventListener("click", () => {
    setKey(null);
    byId("settings").close();
    onKeyForgotten();
  });
}
