"use strict";
// A heading sorts its table: the best first, then the reverse. Empty cells stay last either way.
for (const table of document.querySelectorAll("table.sortable")) {
  const headings = [...table.tHead.rows[0].cells];
  headings.forEach((heading, column) => heading.addEventListener("click", () => {
    const now = heading.getAttribute("aria-sort");
    const order = now ? (now === "ascending" ? "descending" : "ascending") : heading.dataset.first;
    headings.forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", order);
    const direction = order === "ascending" ? 1 : -1;
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first.cells[column].dataset, second.cells[column].dataset];
      if ("name" in a) return direction * a.name.localeCompare(b.name, undefined, { numeric: true });
      if ("value" in a && "value" in b) return direction * (Number(a.value) - Number(b.value));
      return ("value" in b) - ("value" in a);
    });
    table.tBodies[0].append(...rows);
  }));
}
