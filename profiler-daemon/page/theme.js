// Light or dark: the system's choice, until the user makes another.

const system = matchMedia("(prefers-color-scheme: dark)");
const { style } = document.documentElement;

export const isDark = () => (style.colorScheme ? style.colorScheme === "dark" : system.matches);

/** @param {HTMLElement} button @param {() => void} redraw */
export function setUpTheme(button, redraw) {
  system.addEventListener("change", redraw);
  button.onclick = () => {
    style.colorScheme = isDark() !== system.matches ? "" : isDark() ? "light" : "dark";
    redraw();
    withStorage(() => localStorage.setItem("theme", style.colorScheme));
  };
  withStorage(() => (style.colorScheme = localStorage.getItem("theme") ?? ""));
}

/** @param {() => void} use */
function withStorage(use) {
  try {
    use();
  } catch {
    // With storage switched off, the choice lasts as long as the page.
  }
}
