// Lists the text on a page that is too faint to read, by the contrast ratio of WCAG 2.
(least) => {
  // A theme fades in. Skip to the end, where one fade may start another in a child.
  const fades = () => document.getAnimations().filter((each) => each instanceof CSSTransition);
  while (fades().length) for (const fade of fades()) fade.finish();

  // A canvas does the blending, and understands every way of writing a colour.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  function luminance(layers) {
    for (const colour of layers) {
      canvas.fillStyle = colour;
      canvas.fillRect(0, 0, 1, 1);
    }
    const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => {
      const share = byte / 255;
      return share <= 0.04045 ? share / 12.92 : ((share + 0.055) / 1.055) ** 2.4;
    });
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  }

  const faint = new Map(); // one example of each pair of colours
  function visit(element, behind) {
    const style = getComputedStyle(element);
    // In a drawing, what lies behind a label is not its parent.
    if (style.display === "none" || element instanceof SVGElement) return;
    const isClear = style.backgroundColor === "rgba(0, 0, 0, 0)";
    const layers = isClear ? behind : [...behind, style.backgroundColor];
    const text = [...element.childNodes].find((node) => node instanceof Text && node.data.trim());
    const key = `${style.color} on ${layers}`;
    if (text && !faint.has(key) && !element.closest(":disabled")) {
      const pair = [luminance(layers), luminance([...layers, style.color])];
      const ratio = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
      const example = `${element.localName}.${element.className} "${text.data.slice(0, 30)}"`;
      faint.set(key, ratio < least ? `${ratio.toFixed(1)}: ${example}, ${key}` : null);
    }
    for (const child of (element.shadowRoot ?? element).children) visit(child, layers);
  }
  visit(document.body, ["white"]);
  return [...faint.values()].filter(Boolean);
};
