// Light or dark: as the system says, unless the user chose the other.
import { Store } from "./store";

const KEY = "weir.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const system = () => (systemIsDark.matches ? "dark" : "light");

function apply(chosen: string | null) {
  const shown = chosen === "dark" || chosen === "light" ? chosen : system();
  document.documentElement.dataset.theme = shown;
  return shown;
}

export const theme = new Store(apply(localStorage.getItem(KEY)));
systemIsDark.addEventListener("change", () => theme.set(apply(localStorage.getItem(KEY))));

export function switchTheme() {
  const other = theme.value === "dark" ? "light" : "dark";
  if (other === system()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, other);
  theme.set(apply(other));
}
