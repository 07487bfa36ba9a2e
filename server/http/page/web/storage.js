// Keeps JSON in the browser. A browser may forbid that or run out of room, so the page must also
// work without it.

// Servers under different paths of one proxy share an origin, and so its storage.
const PREFIX = `spillway:${location.pathname}:`;

function attempt(action, otherwise) {
  try {
    return action();
  } catch {
    return otherwise;
  }
}

const store = (area) => ({
  read: (name) => attempt(() => JSON.parse(window[area].getItem(PREFIX + name)), null),
  // Returns whether it worked.
  write: (name, value) =>
    attempt(() => window[area].setItem(PREFIX + name, JSON.stringify(value)) ?? true, false),
  remove: (name) => attempt(() => window[area].removeItem(PREFIX + name)),
  names: () =>
    attempt(() => Object.keys(window[area]), [])
      .filter((name) => name.startsWith(PREFIX))
      .map((name) => name.slice(PREFIX.length)),
});

export const browserStore = store("localStorage");
export const tabStore = store("sessionStorage");
