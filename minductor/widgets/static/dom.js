// Making elements. Text only ever goes in as text nodes, so nothing in a trace can become markup.

const SCROLL_MARGIN = 28; // pixels; enough to clear a heading that sticks to the top

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== undefined && value !== null) element.setAttribute(name, value);
  }
  return fill(element, children);
}

export function html(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Replace an element's children. Lists are flattened, and false, null and undefined left out. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child !== null && child !== undefined) element.append(child);
  }
  return element;
}

export function button(label, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, ...attributes }, label);
}

/** A drop-down list of [value, label] pairs. */
export function menu(label, choices, chosen, onchoose) {
  const options = choices.map(([value, text]) => html("option", { value }, text));
  const element = html("select", { "aria-label": label }, options);
  element.addEventListener("change", () => onchoose(element.value));
  element.value = chosen;
  return element;
}

/** Call `actions[key]` when a key is pressed, and keep that key from the page around us. */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey)
      return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  });
  return element;
}

/** The keys that move through a list. `move` is given a distance, which may be infinite. */
export function listKeys(move) {
  const distances = {
    ArrowUp: -1,
    ArrowDown: 1,
    PageUp: -10,
    PageDown: 10,
    Home: -Infinity,
    End: Infinity,
  };
  return Object.fromEntries(Object.entries(distances).map(([key, by]) => [key, () => move(by)]));
}

/**
 * Scroll `box` until `elements` are in sight; or, if they do not all fit, the first of them.
 * Unlike scrollIntoView, this never moves the page.
 */
export function reveal(box, ...elements) {
  const outer = box.getBoundingClientRect();
  const all = elements.map((element) => element.getBoundingClientRect());
  const [first] = all;
  const room = box.clientHeight - 2 * SCROLL_MARGIN;
  let [top, bottom] = [
    Math.min(...all.map((one) => one.top)),
    Math.max(...all.map((one) => one.bottom)),
  ];
  if (bottom - top > room) [top, bottom] = [first.top, first.top + Math.max(room * 0.8, 0)];
  if (top < outer.top + SCROLL_MARGIN || bottom > outer.bottom) {
    box.scrollTop += (top + bottom - box.clientHeight) / 2 - outer.top;
  }
  if (first.width < outer.width && (first.left < outer.left || first.right > outer.right)) {
    box.scrollLeft += first.left - outer.left - (outer.width - first.width) / 2;
  }
}

/** Call `action` once `element` is on the page and has a size, and whenever that size changes. */
export function onLayout(element, action) {
  let isFirst = true;
  new ResizeObserver(() => {
    if (element.clientWidth === 0) return;
    action(isFirst);
    isFirst = false;
  }).observe(element);
}

export const clamp = (x, low, high) => Math.min(Math.max(x, low), high);

export const tokenSpans = (tokens) =>
  tokens.map((token) =>
    token[0] === " " ? token.slice(1) : html("span", { class: `t-${token[0]}` }, token.slice(1)),
  );

export const notice = (...children) => html("p", { class: "notice" }, children);

/** A large figure with a caption. */
export const stat = (name, figure, caption) =>
  html(
    "div",
    { class: "stat", "data-stat": name },
    html("b", {}, figure),
    html("span", {}, caption),
  );
