// Light or dark: as the page around us says, and failing that as the system does.

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function isDark() {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "false";
  if (vscodeThemeKind) return !vscodeThemeKind.includes("light");
  const { theme, mode } = document.documentElement.dataset;
  const chosen = [theme, mode].find((name) => name === "light" || name === "dark");
  return chosen ? chosen === "dark" : prefersDark.matches;
}

/** Keep `element`'s data-theme up to date. Returns a function that stops doing so. */
export function followTheme(element) {
  const update = () => (element.dataset.theme = isDark() ? "dark" : "light");
  const observer = new MutationObserver(update);
  for (const watched of [document.documentElement, document.body]) {
    observer.observe(watched, { attributes: true });
  }
  prefersDark.addEventListener("change", update);
  update();
  return () => {
    observer.disconnect();
    prefersDark.removeEventListener("change", update);
  };
}
