// Draws a cell for each expert, with one path for each place where experts lie.

import { byId } from "./dom.js";

const MIN_HEIGHT_REM = 3;
const MAX_HEIGHT_REM = 9;
const PANEL_WIDTH_REM = 18.5;
// With more columns, single cells would look like noise. Each layer is then sorted into a bar.
const MAX_CELL_COLUMNS = 64;

let drawn = "";

// Each layer has a letter for each expert. `parts` gives the letters' colours, fastest first.
export function drawExpertMap(layers, parts) {
  if (drawn === layers.join()) return;
  drawn = layers.join();
  // The longer side lies across the panel.
  const across = layers[0].length >= layers.length;
  const columns = Math.max(layers.length, layers[0].length);
  const rows = Math.min(layers.length, layers[0].length);
  const dense = columns > MAX_CELL_COLUMNS;
  const size = dense ? 1 : 0.8;
  const order = Object.keys(parts);
  const byPlace = (one, other) => order.indexOf(one) - order.indexOf(other);
  const outlines = Object.fromEntries(order.map((letter) => [letter, ""]));
  for (const [layer, letters] of layers.entries()) {
    const cells = dense ? [...letters].sort(byPlace) : [...letters];
    for (const [expert, letter] of cells.entries()) {
      const corner = across ? `${expert} ${layer}` : `${layer} ${expert}`;
      outlines[letter] += `M${corner}h${size}v${size}h-${size}z`;
    }
  }
  const map = byId("expert-map");
  const height = Math.max(MIN_HEIGHT_REM, (PANEL_WIDTH_REM * rows) / columns);
  map.style.height = `${Math.min(height, MAX_HEIGHT_REM)}rem`;
  map.setAttribute("viewBox", `0 0 ${columns - 1 + size} ${rows - 1 + size}`);
  const paths = Object.entries(outlines).map(([letter, outline]) => {
    const path = document.createElementNS(map.namespaceURI, "path");
    path.dataset.part = parts[letter];
    path.setAttribute("d", outline);
    return path;
  });
  map.replaceChildren(...paths);
}
