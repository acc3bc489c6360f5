// Numbers as people read them.

function scaled(number, units) {
  let unit = 0;
  for (; number >= 999.5 && unit < units.length - 1; unit++) number /= 1000;
  return `${Number(number.toPrecision(3))} ${units[unit]}`;
}

export const bytesText = (bytes) => scaled(bytes, ["B", "kB", "MB", "GB", "TB"]);

/** Bytes that may leave something out, such as a tensor whose size depends on data. */
export function bytesAtLeast(bytes, isLowerBound, per = "") {
  if (!isLowerBound) return `${bytesText(bytes)}${per}`;
  return bytes === 0 ? "unknown" : `≥ ${bytesText(bytes)}${per}`;
}

/** Such as "u0 depends on data, and the compiler guessed 1,024." With no guesses, it is empty. */
export const guessesText = (guesses) =>
  Object.entries(guesses)
    .map(([name, guess]) => {
      return `${name} depends on data, and the compiler guessed ${guess.toLocaleString("en")}.`;
    })
    .join(" ");

export const flopsText = (flops) => scaled(flops, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);

export const timeText = (seconds) => scaled(seconds * 1e6, ["µs", "ms", "s"]);

export const plural = (count, noun) => `${noun}${count === 1 ? "" : "s"}`;

export const counted = (count, noun) => `${count.toLocaleString("en")} ${plural(count, noun)}`;

export const shortened = (text, length) =>
  text.length > length ? `${text.slice(0, length - 1)}…` : text;
