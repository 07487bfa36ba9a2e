// The panel with the server's figures: speed, memory, experts and hit rates.

import { byId, element, setText } from "./dom.js";
import { drawExpertMap } from "./expert_map.js";
import { formatBytes, formatCount, plural } from "./format.js";
import { showSpeed } from "./speed.js";

const POOLS = {
  weights: "Weights",
  experts: "Experts",
  kv: "KV cache",
  prefix: "Prefixes",
  scratch: "Scratch",
};

// Keeps a child for each of `parts`. They are reused, so a screen reader does not lose its place.
function showParts(container, parts, newChildren, update) {
  while (container.children.length > parts.length) container.lastChild.remove();
  for (const [index, part] of parts.entries()) {
    if (index === container.children.length) container.append(element("div", {}, newChildren()));
    const node = container.children[index];
    node.dataset.part = part.name;
    update(node, part);
  }
}

function showLegend(legend, parts) {
  showParts(legend, parts, () => [element("dt"), element("dd")], (row, { label, bytes }) => {
    setText(row.firstChild, label);
    setText(row.lastChild, formatBytes(bytes));
  });
}

function showMemory({ memory, experts }) {
  const parts = Object.entries(POOLS)
    .filter(([name]) => name !== "experts" || experts)
    .map(([name, label]) => ({ name, label, bytes: memory[name] }));
  const used = parts.reduce((sum, { bytes }) => sum + bytes, 0);
  parts.push({ name: "free", label: "Free", bytes: Math.max(0, memory.budget - used) });
  setText(byId("memory-total"), `${formatBytes(used)} of ${formatBytes(memory.budget)}`);
  showLegend(byId("memory-legend"), parts);
  showParts(byId("memory-bar"), parts, () => [], (piece, { bytes }) => {
    piece.hidden = bytes === 0;
    piece.style.flexGrow = (1000 * bytes) / memory.budget;
  });
}

function showExperts({ experts, model }) {
  byId("experts").hidden = !experts;
  if (!experts) return;
  const { layers } = experts;
  setText(byId("expert-shape"), `${plural(layers.length, "layer")} × ${layers[0].length}`);
  // The device's own memory has the colour of the experts' pool. On the CPU, that is RAM.
  const onGpu = model.device.startsWith("cuda");
  const ram = onGpu ? "host" : "device";
  drawExpertMap(layers, { g: "device", r: ram, d: "disk" });
  const tiers = [
    { name: "device", label: "GPU", bytes: experts.gpu },
    { name: ram, label: "RAM", bytes: experts.ram },
    { name: "disk", label: "Disk", bytes: experts.disk },
  ];
  showLegend(byId("expert-legend"), onGpu ? tiers : tiers.slice(1));
}

function showRate(row, hits, total) {
  const percent = total > 0 ? (100 * hits) / total : 0;
  setText(row.lastChild, total > 0 ? `${percent.toFixed(1)}%` : "–");
  row.style.setProperty("--rate", `${percent}%`);
}

function describeLoad({ running, waiting }) {
  if (running + waiting === 0) return "Idle";
  return `${formatCount(running)} running${waiting > 0 ? `, ${formatCount(waiting)} waiting` : ""}`;
}

// `status` is null unless the server is ready. The last figures then stay, dimmed.
export function showPanel(status) {
  const figures = byId("figures");
  if (status) figures.hidden = false;
  figures.classList.toggle("stale", !status);
  document.body.classList.toggle("lacks-panel", figures.hidden);
  if (!status) return;
  const { experts, model, tokens } = status;
  setText(byId("load"), describeLoad(status));
  showSpeed(status);
  showMemory(status);
  showExperts(status);
  byId("expert-rate").hidden = !experts?.offloaded;
  if (experts) showRate(byId("expert-rate"), experts.hits, experts.hits + experts.misses);
  showRate(byId("prefix-rate"), tokens.cached, tokens.prompt);
  setText(byId("device"), `${model.device}\nContext of ${plural(model.max_context, "token")}`);
}

// A narrow window shows the panel in place of the chat.
function setPanelOpen(open) {
  document.body.classList.toggle("shows-panel", open);
  byId("toggle-panel").setAttribute("aria-expanded", open);
}

export function startPanel() {
  const toggle = byId("toggle-panel");
  toggle.addEventListener("click", () => setPanelOpen(toggle.ariaExpanded !== "true"));
  byId("new-chat").addEventListener("click", () => setPanelOpen(false));
  addEventListener("hashchange", () => setPanelOpen(false));
}
