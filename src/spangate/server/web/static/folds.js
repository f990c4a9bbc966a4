// A button with data-expands opens, or closes again, everything that is folded in the element that it names.
document.documentElement.classList.add("scripted");
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-expands]");
  if (!button) return;
  const open = button.ariaExpanded !== "true";
  document.querySelectorAll(`${button.dataset.expands} details`).forEach((each) => (each.open = open));
  button.ariaExpanded = open;
  button.textContent = open ? "Fold all" : "Expand all";
});
