// The theme follows the system's until the reader chooses one.

import { byId } from "./dom.js";

const themes = ["auto", "light", "dark"];
const storageKey = "reeve-theme";

export function handleTheme() {
  const button = byId("theme", HTMLButtonElement);
  let theme = localStorage.getItem(storageKey) ?? "auto";
  const apply = () => {
    document.documentElement.dataset.theme = theme;
    button.textContent = `Theme: ${theme}`;
  };
  button.addEventListener("click", () => {
    theme = themes[themes.indexOf(theme) + 1] ?? "auto";
    localStorage.setItem(storageKey, theme);
    apply();
  });
  apply();
}
