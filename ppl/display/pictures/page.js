// Shows a node's table beside it while the pointer or the focus is on either of them.
const MARGIN = 8;
let shown = null;
let closing = null;

function hide() {
  if (shown) shown.hidden = true;
  shown = null;
}

function show(card, table) {
  clearTimeout(closing);
  hide();
  shown = table;
  table.hidden = false;
  table.style.left = table.style.top = "0";
  const node = card.getBoundingClientRect();
  const { width, height } = table.getBoundingClientRect();
  const page = document.documentElement;
  const fitsRight = node.right + width + MARGIN <= page.clientWidth;
  const fitsLeft = node.left - width >= MARGIN;
  const left = fitsRight ? node.right : fitsLeft ? node.left - width : node.left;
  const top = fitsRight || fitsLeft ? node.top : node.bottom;
  const within = (start, size, room) => Math.max(0, Math.min(start, room - size - MARGIN));
  table.style.left = `${within(left, width, page.clientWidth)}px`;
  table.style.top = `${within(top, height, page.clientHeight)}px`;
}

// The delay lets the pointer cross to a long table, to scroll it.
function hideSoon() {
  clearTimeout(closing);
  closing = setTimeout(hide, 200);
}

for (const table of document.querySelectorAll("[data-table]")) {
  const card = document.querySelector(`[data-card="${table.dataset.table}"]`);
  card.setAttribute("tabindex", "0");
  card.addEventListener("mouseenter", () => show(card, table));
  card.addEventListener("focus", () => show(card, table));
  card.addEventListener("mouseleave", hideSoon);
  card.addEventListener("blur", hideSoon);
  table.addEventListener("mouseenter", () => clearTimeout(closing));
  table.addEventListener("mouseleave", hideSoon);
}
document.addEventListener("keydown", (event) => event.key === "Escape" && hide());
