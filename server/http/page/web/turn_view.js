// Shows one turn: the prompt, the folded reasoning, the answer, and what can be done with it.

import { button, copyButton, element, setText } from "./dom.js";
import { formatCount, formatRate, formatSeconds, plural } from "./format.js";
import { showMarkdown } from "./markdown.js";

function describeEnd({ finish, error, content }) {
  if (error) return "";
  if (finish === null) return "Stopped";
  if (finish === "length") return "Reached the token limit";
  return content ? "" : "The answer is empty";
}

function describeUsage({ usage, rate }) {
  if (!usage) return [];
  const cached = usage.prompt_tokens_details.cached_tokens;
  return [
    plural(usage.completion_tokens, "token"),
    rate > 0 && `${formatRate(rate)} tokens/s`,
    cached > 0 && `${formatCount(cached)} of ${plural(usage.prompt_tokens, "prompt token")} cached`,
  ];
}

export class TurnView {
  #turn;
  #summary = element("summary");
  #thoughts = element("div", { class: "markdown" });
  #reasoning = element("details", { class: "reasoning" }, this.#summary, this.#thoughts);
  #answer = element("div", { class: "answer markdown" });
  #error = element("p", { class: "error" });
  #copy = copyButton("the answer", () => this.#turn.content);
  #facts = element("span", { class: "facts" });

  constructor(turn, { onRetry, onEdit }) {
    this.#turn = turn;
    this.#answer.classList.toggle("continuation", turn.continues);
    this.#reasoning.addEventListener("toggle", () => this.#showReasoning());
    const retry = button("Retry", onRetry, { class: "retry" });
    const edit = button("Edit", onEdit, { class: "edit", "aria-label": "Edit your message" });
    this.node = element("article", { class: "turn" }, [
      element("h2", { class: "unseen" }, "You"),
      element("p", { class: "prompt", dir: "auto" }, turn.prompt),
      element("h2", { class: "unseen" }, "Model"),
      this.#reasoning,
      this.#answer,
      this.#error,
      element("footer", {}, this.#copy, retry, edit, this.#facts),
    ]);
  }

  update(streaming) {
    const turn = this.#turn;
    const thinking = streaming && !turn.content;
    this.node.setAttribute("aria-busy", streaming);
    this.node.classList.toggle("thinking", thinking);
    this.node.classList.toggle("waiting", thinking && !turn.reasoning);
    this.#reasoning.hidden = !turn.reasoning;
    const thought = `Thought for ${formatSeconds(turn.reasoningSeconds)}`;
    setText(this.#summary, thinking ? "Thinking…" : thought);
    this.#showReasoning();
    if (!turn.continues) {
      showMarkdown(this.#answer, turn.content);
    } else if (turn.content) {
      this.#answer.replaceChildren(element("span", {}, turn.prompt), turn.content);
    }
    this.#error.hidden = !turn.error;
    setText(this.#error, turn.error);
    this.#copy.hidden = !turn.content;
    const facts = [!streaming && describeEnd(turn), ...describeUsage(turn)];
    setText(this.#facts, facts.filter(Boolean).join(" · "));
  }

  // What a screen reader says when the reply has ended.
  spokenText() {
    const { error } = this.#turn;
    return [this.#answer.innerText, error, describeEnd(this.#turn)].filter(Boolean).join("\n");
  }

  // Reasoning can be long, so it is laid out only while it is open.
  #showReasoning() {
    if (this.#reasoning.open) showMarkdown(this.#thoughts, this.#turn.reasoning);
  }
}
