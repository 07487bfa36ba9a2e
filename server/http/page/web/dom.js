// Small helpers for the DOM. Strings always become text nodes, never markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of children.flat(Infinity)) node.append(child);
  return node;
}

// Writing the same text again would end a selection in it.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function button(label, onClick, attributes = {}) {
  const node = element("button", { type: "button", ...attributes }, label);
  node.addEventListener("click", onClick);
  return node;
}

// Tells a screen reader. A new node is read even if its text is the same as the last one's.
export function announce(text) {
  byId("announcer").replaceChildren(element("span", {}, text));
}

function copyByCommand(text) {
  const supply = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const copied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  return copied;
}

// Browsers offer navigator.clipboard only over TLS and on localhost, and may refuse it even there.
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyByCommand(text);
  }
}

export function copyButton(what, getText) {
  const onClick = async () => {
    node.textContent = (await copy(getText())) ? "Copied" : "Cannot copy";
    announce(node.textContent);
    setTimeout(() => (node.textContent = "Copy"), 1500);
  };
  const node = button("Copy", onClick, { "aria-label": `Copy ${what}` });
  return node;
}
