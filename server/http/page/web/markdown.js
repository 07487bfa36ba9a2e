// Shows Markdown. marked only splits the text into tokens, and the nodes are built here, so a model
// cannot write markup: HTML stays text, an image becomes a link, and links lead only to the web.

import { copyButton, element } from "./dom.js";
import { highlight } from "./highlight.js";

const ENTITIES = new Map(
  Object.entries({
    amp: "&", lt: "<", gt: ">", quot: '"', apos: "'", nbsp: "\u00a0", ndash: "–", mdash: "—",
    hellip: "…", copy: "©", reg: "®", deg: "°", times: "×", larr: "←", rarr: "→",
  }),
);

function decodeEntities(text) {
  return text.replace(/&(?:#(\d{1,7}|x[\da-f]{1,6})|(\w+));/gi, (entity, digits, name) => {
    if (name) return ENTITIES.get(name) ?? entity;
    const point = Number(`0${digits}`);
    return point > 0 && point <= 0x10ffff ? String.fromCodePoint(point) : entity;
  });
}

const MAX_FRUITLESS_CHARACTERS = 1_000_000;

class Tokenizer extends marked.Tokenizer {
  #fruitless = 0;

  html() {}

  // Each mark that is never closed costs a search of the rest of its paragraph. A model that is
  // stuck repeating one would freeze the page, so after a while marks are left as they are.
  emStrong(source, ...context) {
    if (!/^[*_]/.test(source) || this.#fruitless > MAX_FRUITLESS_CHARACTERS) return undefined;
    const token = super.emStrong(source, ...context);
    if (!token) this.#fruitless += source.length;
    return token;
  }

  // Models break the lines of a table's cell with <br>.
  tag(source) {
    const raw = /^<br ?\/?>/i.exec(source)?.[0];
    return raw && { type: "br", raw };
  }

  // TeX is shown as it is written, where Markdown would take its backslashes and underscores.
  escape(source) {
    const raw = /^(?:\\\([^]{1,2000}?\\\)|\\\[\s[^]{1,2000}?\\\])/.exec(source)?.[0];
    return raw ? { type: "tex", raw } : super.escape(source);
  }
}

function lex(text) {
  const options = { gfm: true, breaks: true, mangle: false, tokenizer: new Tokenizer() };
  return new marked.Lexer(options).lex(text);
}

function link(token, label) {
  const href = decodeEntities(token.href);
  if (!/^(?:https?:\/\/|mailto:)/i.test(href)) return label;
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, label);
}

function codeBlock({ text, lang }) {
  const language = /^\S{0,24}/.exec(lang ?? "")[0];
  const bar = element("div", {}, element("span", {}, language), copyButton("the code", () => text));
  const code = element("pre", { tabindex: 0 }, element("code", {}, highlight(text, language)));
  return element("div", { class: "code", dir: "ltr" }, bar, code);
}

function table({ header, rows, align }) {
  const row = (tag, cells) =>
    element("tr", {}, cells.map((cell, i) => element(tag, { class: align[i] ?? "" }, inner(cell))));
  const head = element("thead", {}, row("th", header));
  const body = element("tbody", {}, rows.map((cells) => row("td", cells)));
  return element("div", { class: "table", tabindex: 0 }, element("table", {}, head, body));
}

function list({ ordered, start, items }) {
  const box = (item) => (item.task ? (item.checked ? "☑ " : "☐ ") : "");
  const nodes = items.map((item) => element("li", {}, box(item), inner(item)));
  return ordered ? element("ol", { start }, nodes) : element("ul", {}, nodes);
}

const wrapIn = (tag) => (token) => element(tag, {}, inner(token));

const BUILDERS = {
  blockquote: wrapIn("blockquote"),
  br: () => element("br"),
  code: codeBlock,
  codespan: (token) => element("code", {}, decodeEntities(token.text)), // marked has escaped it
  del: wrapIn("del"),
  em: wrapIn("em"),
  escape: (token) => token.raw.slice(1),
  // The page's own headings have the first two levels.
  heading: (token) => element(`h${Math.min(token.depth + 2, 6)}`, {}, inner(token)),
  hr: () => element("hr"),
  image: (token) => link(token, `Image: ${decodeEntities(token.text) || token.href}`),
  link: (token) => link(token, inner(token)),
  list,
  paragraph: wrapIn("p"),
  strong: wrapIn("strong"),
  table,
  tex: (token) => element("code", {}, token.raw.slice(2, -2).trim()),
  text: (token) => (token.tokens ? inner(token) : decodeEntities(token.raw)),
};

const build = (token) => BUILDERS[token.type]?.(token) ?? token.raw;
const inner = (token) => token.tokens.map(build);

// The Markdown from which each block's node was built.
const sources = new WeakMap();

// Rebuilds only the blocks that have changed, so a selection or a scroll in the others survives a
// stream.
export function showMarkdown(container, text) {
  try {
    const tokens = lex(text);
    const definitions = JSON.stringify(tokens.links);
    const blocks = tokens.filter((token) => token.type !== "space");
    for (const [index, token] of blocks.entries()) {
      const old = container.children[index];
      const source = definitions + token.raw.trimEnd();
      if (sources.get(old) === source) continue;
      const node = element("div", { dir: "auto" }, build(token));
      sources.set(node, source);
      if (old) old.replaceWith(node);
      else container.append(node);
    }
    while (container.children.length > blocks.length) container.lastChild.remove();
  } catch {
    // Nesting that is too deep overflows the stack.
    container.replaceChildren(element("div", { class: "plain" }, text));
  }
}
