// The link from an explorer to the Python process that made it, which `live.py` describes.

// Without a full stop, since it ends other sentences.
const LOST = "the Python process that made this explorer is out of reach, so run its cell again";
const ENDED = ["starting", "restarting", "autorestarting", "dead"]; // states of a Jupyter kernel

// For each link's key, its `ask`. The widget and the explorer are separate scripts in one window.
const links = (globalThis.minductorLinks ??= new Map());

/** Send a request over the link with this key. Returns a promise of the answer. */
export async function askOver(key, request) {
  if (!links.has(key)) throw new Error(LOST);
  return links.get(key)(request);
}

/** What anywidget calls when a widget reaches the page, whether or not it is ever displayed. */
export function openLink({ model }) {
  const key = model.get("key");
  const waiting = new Map();
  const ask = (request) =>
    new Promise((resolve, reject) => {
      const id = Math.random(); // every window that has the notebook open hears every answer
      waiting.set(id, { resolve, reject });
      try {
        model.send({ id, request });
      } catch {
        close();
      }
    });
  model.on("msg:custom", ({ id, answer, error }) => {
    if (error === undefined) waiting.get(id)?.resolve(answer);
    else waiting.get(id)?.reject(new Error(error));
    waiting.delete(id);
  });
  const close = () => {
    if (links.get(key) === ask) links.delete(key);
    for (const { reject } of waiting.values()) reject(new Error(LOST));
    waiting.clear();
  };

  // A widget is not told when its process ends, and would wait for ever. JupyterLab's kernel is.
  const kernel = model.widget_manager?.kernel;
  kernel?.statusChanged?.connect((_, status) => ENDED.includes(status) && close());
  kernel?.disposed?.connect(close);
  links.set(key, ask);
  return close;
}
