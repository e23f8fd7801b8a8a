// Light or dark follows the system until the user chooses the other.

const NAME = "fitline-theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function setUpTheme(toggle) {
  const systemTheme = () => (systemIsDark.matches ? "dark" : "light");
  const theme = () => localStorage.getItem(NAME) ?? systemTheme();

  function apply() {
    document.documentElement.dataset.theme = theme();
    toggle.ariaPressed = String(theme() === "dark");
  }

  toggle.addEventListener("click", () => {
    const other = theme() === "dark" ? "light" : "dark";
    if (other === systemTheme()) localStorage.removeItem(NAME);
    else localStorage.setItem(NAME, other);
    apply();
  });
  systemIsDark.addEventListener("change", apply);
  apply();
}
