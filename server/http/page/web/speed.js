// Shows the tokens a second that all clients get together, and charts the last minute.

import { byId, setText } from "./dom.js";
import { formatRate } from "./format.js";

const CHART_SECONDS = 60;
// Tokens are whole, so a slow model's rate would jump about over a shorter time.
const AVERAGE_SECONDS = 1.5;

let samples = []; // { time, tokens, server, rate }

function addSample({ tokens, model, running }) {
  const now = { time: performance.now() / 1000, tokens: tokens.generated, server: model.created };
  samples = samples.filter(({ time }) => time > now.time - CHART_SECONDS);
  // After a restart or behind a load balancer, some samples count another server's tokens.
  const own = samples.filter(({ server }) => server === now.server);
  const base = own.findLast(({ time }) => time <= now.time - AVERAGE_SECONDS) ?? own[0];
  const idle = running === 0 && own.at(-1)?.tokens === now.tokens;
  now.rate = base && !idle ? Math.max(0, now.tokens - base.tokens) / (now.time - base.time) : 0;
  samples.push(now);
  return now;
}

export function showSpeed(status) {
  const now = addSample(status);
  const peak = Math.max(...samples.map(({ rate }) => rate));
  const x = (time) => (100 - (100 * (now.time - time)) / CHART_SECONDS).toFixed(2);
  const y = (rate) => (100 - (100 * rate) / (peak || 1)).toFixed(1);
  const line = `M${samples.map(({ time, rate }) => `${x(time)} ${y(rate)}`).join("L")}`;
  byId("speed-line").setAttribute("d", line);
  byId("speed-area").setAttribute("d", `${line}V100H${x(samples[0].time)}Z`);
  setText(byId("speed"), now.rate > 0 ? formatRate(now.rate) : "0");
  setText(byId("peak"), peak > 0 ? `Peak ${formatRate(peak)}` : "");
}
