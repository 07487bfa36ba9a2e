// Asks the model for a reply. A turn is a prompt with its reply, in the form that is also stored.

import { ServerError, streamChunks } from "./api.js";
import { requestFields, systemPrompt } from "./settings.js";

export const newTurn = (prompt, model) => ({
  prompt,
  continues: !model.chats, // a model without a chat template continues the prompt
  content: "",
  reasoning: "",
  finish: null, // the API's finish_reason; it stays null if the reply is cut off
  error: "",
  usage: null,
  rate: 0, // tokens a second, after the first
  reasoningSeconds: 0,
});

function messagesOf(earlier, prompt) {
  const messages = systemPrompt() ? [{ role: "system", content: systemPrompt() }] : [];
  // Many templates insist that the roles alternate, so a turn without an answer is left out.
  for (const turn of earlier.filter((turn) => turn.content)) {
    messages.push(
      { role: "user", content: turn.prompt },
      { role: "assistant", content: turn.content, reasoning_content: turn.reasoning || undefined },
    );
  }
  return [...messages, { role: "user", content: prompt }];
}

function describeFailure(error) {
  if (!(error instanceof ServerError)) return "The connection to the server was lost.";
  const tooLong = error.code === "context_length_exceeded";
  return tooLong ? `${error.message} A new chat starts with an empty context.` : error.message;
}

// Fills in `turn`, and calls `onChange` after each piece. A failure becomes the turn's error.
export async function streamReply(turn, { earlier, model, signal, onChange }) {
  const [path, input] = turn.continues
    ? ["v1/completions", { prompt: turn.prompt }]
    : ["v1/chat/completions", { messages: messagesOf(earlier, turn.prompt) }];
  let first = null;
  try {
    for await (const chunk of streamChunks(path, { ...input, ...requestFields(model) }, signal)) {
      const [choice] = chunk.choices;
      turn.content += choice?.delta?.content ?? choice?.text ?? "";
      turn.reasoning += choice?.delta?.reasoning_content ?? "";
      turn.finish ??= choice?.finish_reason ?? null;
      turn.usage = chunk.usage ?? turn.usage;
      const tokens = turn.usage?.completion_tokens;
      if (!tokens) continue;
      first ??= { tokens, time: performance.now() };
      const seconds = (performance.now() - first.time) / 1000;
      // Over a shorter time, this would measure how the chunks were bunched on their way.
      if (seconds >= 0.2) turn.rate = (tokens - first.tokens) / seconds;
      if (!turn.content) turn.reasoningSeconds = seconds;
      onChange();
    }
  } catch (error) {
    if (!signal.aborted) turn.error = describeFailure(error);
  }
}
