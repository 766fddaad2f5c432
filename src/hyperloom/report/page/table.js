// Only a page of rows is in the document at a time, so that thousands of kernels stay quick.
const PAGE = 200;
const [table, filter, outcome, count, more] = ["kernels", "filter", "outcome", "count", "more"].map(
  (id) => document.getElementById(id),
);
const rows = [...table.tBodies[0].rows].map((element) => ({ element, text: element.textContent.toLowerCase() }));
let limit = PAGE;

function show(newLimit) {
  limit = newLimit;
  const words = filter.value.toLowerCase().split(/\s+/);
  const matching = rows.filter(
    ({ element, text }) =>
      (!outcome.value || element.dataset.outcome === outcome.value) && words.every((word) => text.includes(word)),
  );
  table.tBodies[0].replaceChildren(...matching.slice(0, limit).map((row) => row.element));
  count.textContent = `${matching.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  more.hidden = matching.length <= limit;
}

const headers = [...table.tHead.rows[0].cells];
headers.forEach((header, column) =>
  header.addEventListener("click", () => {
    const isNumber = "number" in header.dataset;
    const ascends = header.ariaSort ? header.ariaSort === "descending" : !isNumber;
    headers.forEach((each) => each.removeAttribute("aria-sort"));
    header.setAttribute("aria-sort", ascends ? "ascending" : "descending");
    for (const row of rows) {
      const cell = row.element.cells[column];
      row.key = isNumber ? Number(cell.dataset.value) : cell.textContent.trim().toLowerCase();
    }
    rows.sort((one, other) => ((one.key > other.key) - (one.key < other.key)) * (ascends ? 1 : -1));
    show(PAGE);
  }),
);
table.addEventListener("click", (event) => event.target.closest(".clamp")?.classList.remove("clamp"));
filter.addEventListener("input", () => show(PAGE));
outcome.addEventListener("change", () => show(PAGE));
more.addEventListener("click", () => show(limit + PAGE));
show(PAGE);
