// Colours the comments, strings, numbers and keywords that most programming languages share.

import { element } from "./dom.js";

const KEYWORDS = `and as async auto await bool break case catch char class const continue def
  default defer del do done double elif else enum esac except export extends false False fi
  finally float fn for from func function if impl import in int interface is lambda let match mut
  namespace new nil None not null nullptr or package pass private pub public raise return static
  struct switch template then throw trait true True try type typeof use using var void while with
  yield`;

const SLASHES = /\/\/.*|\/\*[^]*?(?:\*\/|$)/;
const HASH = /(?<!\S)#.*/;
const DOUBLE_QUOTED = /"""[^]*?(?:"""|$)|"(?:\\.|[^"\\\n])*"/;
const ANY_QUOTED = new RegExp(`${DOUBLE_QUOTED.source}|'(?:\\\\.|[^'\\\\\\n])*'|\`[^\`]*\``);
// Here an apostrophe may also start a lifetime or separate digits.
const CHARACTER = new RegExp(`${DOUBLE_QUOTED.source}|'(?:\\\\.|[^'\\\\])'`);

function grammar(comment, string, keywords) {
  const kinds = [
    `(?<comment>${comment.source})`,
    `(?<string>${string.source})`,
    "(?<number>\\b\\d[\\w.]*)",
    `(?<keyword>(?<![.-])\\b(?:${keywords.split(/\s+/).join("|")})\\b)`,
  ];
  return new RegExp(kinds.join("|"), "g");
}

const GRAMMARS = new Map(
  [
    ["c cpp c++ cuda cs csharp go java kotlin rust scala swift zig", SLASHES, CHARACTER, KEYWORDS],
    ["dart javascript js json jsx php ts tsx typescript", SLASHES, ANY_QUOTED, KEYWORDS],
    ["bash julia perl py python r ruby sh shell zsh", HASH, ANY_QUOTED, KEYWORDS],
    ["toml yaml yml", HASH, ANY_QUOTED, "true false null"],
  ].flatMap(([languages, ...parts]) => {
    const pattern = grammar(...parts);
    return languages.split(" ").map((language) => [language, pattern]);
  }),
);

// Returns nodes and strings whose text together is `code`.
export function highlight(code, language) {
  const pattern = GRAMMARS.get(language.toLowerCase());
  const pieces = [];
  let end = 0;
  for (const match of pattern ? code.matchAll(pattern) : []) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    pieces.push(code.slice(end, match.index), element("span", { class: kind }, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, code.slice(end)];
}
