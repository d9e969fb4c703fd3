// A table. TanStack Table keeps the sort order, filter, page and expanded rows across refreshes.
"use strict";

const collator = new Intl.Collator("en", { numeric: true });

// Convert a plain value to a `Cell` (see content.py). Return a `Cell` unchanged.
function toCell(value) {
  if (value?.text !== undefined) return value;
  if (typeof value === "number") return { text: `${value}`, sort_key: value };
  return { text: Array.isArray(value) ? JSON.stringify(value) : `${value ?? ""}` };
}

const getCellText = (value) => toCell(value).text;

// Return undefined for an empty cell, so that it sorts last.
const getSortKey = (value) => toCell(value).sort_key ?? (getCellText(value) || undefined);

function compareRows(leftRow, rightRow, columnId) {
  const left = leftRow.getValue(columnId);
  const right = rightRow.getValue(columnId);
  if (typeof left === "number" && typeof right === "number") return left - right;
  return collator.compare(left, right);
}

function useTable({ columns, rows, page_size }) {
  const columnDefinitions = useMemo(
    () => columns.map((column, index) => ({
      id: JSON.stringify([column.group, column.name]),
      accessorFn: (row) => getSortKey(row[index]),
      sortingFn: compareRows,
      sortUndefined: "last",
      meta: { ...column, index },
    })),
    [JSON.stringify(columns)],
  );
  const [table] = useState(() => TableCore.createTable({
    state: {},
    initialState: { pagination: { pageSize: page_size } },
    getRowId: (row) => getCellText(row[0]),
    getCoreRowModel: TableCore.getCoreRowModel(),
    getFilteredRowModel: TableCore.getFilteredRowModel(),
    getSortedRowModel: TableCore.getSortedRowModel(),
    getPaginationRowModel: TableCore.getPaginationRowModel(),
    // `globalFilterFn` searches the whole row, so it runs for one column only.
    getColumnCanGlobalFilter: (column) => column.getIndex() === 0,
    globalFilterFn: (row, _columnId, query) =>
      row.original.some((cell) => getCellText(cell).toLowerCase().includes(query.toLowerCase())),
    autoResetAll: false,
    sortDescFirst: false,
  }));
  const [state, onStateChange] = useState(table.initialState);
  table.setOptions((options) => ({ ...options, columns: columnDefinitions, data: rows, state, onStateChange }));
  return table;
}

// Return the rows of the current page, then the expanded rows that a refresh has moved off it.
function getVisibleRows(table) {
  const { rows } = table.getRowModel();
  const { rowsById } = table.getCoreRowModel();
  const offPageIds = Object.keys(table.getState().expanded).filter((id) => rows.every((row) => row.id !== id));
  return [...rows, ...offPageIds.flatMap((id) => rowsById[id] ?? [])];
}

function goToPage(table, pageIndex) {
  table.resetExpanded();
  table.setPageIndex(pageIndex);
}

function getColumnClass({ is_numeric, group }) {
  const classNames = [];
  if (is_numeric) classNames.push("numeric");
  if (group) classNames.push("parameter");
  return classNames.join(" ");
}

function CellContent({ cell }) {
  const { text, link_query, style, note, bar_fraction } = toCell(cell);
  if (bar_fraction !== undefined) {
    return html`<span class="bar" style=${{ "--bar-fraction": bar_fraction }}>${text}</span>`;
  }
  return html`<span class=${style}>
    ${link_query ? html`<a href=${buildPageUrl(link_query)}>${text}</a>` : text}
    ${note && html`<small>${note}</small>`}
  </span>`;
}

function ColumnHeader({ table, column }) {
  const sortDirection = { asc: "ascending", desc: "descending" }[column.getIsSorted()];
  const toggleSorting = () => {
    column.toggleSorting();
    goToPage(table, 0);
  };
  return html`<th class=${getColumnClass(column.columnDef.meta)} aria-sort=${sortDirection}>
    <button onClick=${toggleSorting}>${column.columnDef.meta.name}</button>
  </th>`;
}

function RowDetails({ columns, sharedValues, cells }) {
  // Return [column name, cell] for each non-null cell of `group`; undefined selects ungrouped columns.
  const getEntries = (group) => columns.flatMap((column, index) =>
    column.group === group && cells[index] !== null ? [[column.name, cells[index]]] : []);
  const formatGroup = (group) =>
    JSON.stringify({ ...sharedValues[group], ...Object.fromEntries(getEntries(group)) }, null, 2);
  const definitions = getEntries(undefined).map(([name, cell]) => [name, getCellText(cell)]);
  return html`<div class="details">
    <${DefinitionList} definitions=${definitions} />
    ${Object.keys(sharedValues).map((group) => html`<${Snippet} caption=${group} code=${formatGroup(group)} />`)}
  </div>`;
}

function TableRow({ row, columns, sharedValues, visibleColumns }) {
  const isExpandable = visibleColumns.length < columns.length;
  const isExpanded = row.getIsExpanded();
  const renderCell = (index) => {
    const content = html`<${CellContent} cell=${row.original[index]} />`;
    if (index > 0 || !isExpandable) return content;
    return html`<button aria-expanded=${isExpanded} onClick=${() => row.toggleExpanded()}>${content}</button>`;
  };
  return html`
    <tr>
      ${visibleColumns.map(({ id, columnDef: { meta } }) =>
        html`<td key=${id} class=${getColumnClass(meta)}>${renderCell(meta.index)}</td>`)}
    </tr>
    ${isExpanded && html`<tr><td colspan=${visibleColumns.length}>
      <${RowDetails} columns=${columns} sharedValues=${sharedValues} cells=${row.original} />
    </td></tr>`}
  `;
}

function Pager({ table }) {
  const { pageIndex, pageSize } = table.getState().pagination;
  const rowCount = table.getRowCount();
  const formatRowNumber = (rowNumber) => Math.min(rowNumber, rowCount).toLocaleString("en");
  const first = formatRowNumber(pageIndex * pageSize + 1);
  const last = formatRowNumber((pageIndex + 1) * pageSize);
  return html`<div class="pager">
    <span>${rowCount ? `${first}–${last} of ${formatRowNumber(rowCount)}` : "No row matches"}</span>
    <button disabled=${!table.getCanPreviousPage()} onClick=${() => goToPage(table, pageIndex - 1)}>Previous</button>
    <button disabled=${!table.getCanNextPage()} onClick=${() => goToPage(table, pageIndex + 1)}>Next</button>
  </div>`;
}

function TableCard(card) {
  const table = useTable(card);
  const { title, caption, columns, rows, shared_values, page_size } = card;
  if (!rows.length) return html`<p>${caption}</p>`;

  const visibleColumns = table.getAllColumns().filter((column) => !column.columnDef.meta.is_hidden);
  const { globalFilter, pagination } = table.getState();
  const hasControls = Boolean(rows.length > page_size || globalFilter || pagination.pageIndex);
  const filterRows = (event) => {
    table.setGlobalFilter(event.target.value);
    goToPage(table, 0);
  };
  return html`
    ${hasControls &&
      html`<input type="search" placeholder="Search" aria-label=${`Search ${title}`} onInput=${filterRows} />`}
    <p>${caption}</p>
    <div class="scroll">
      <table>
        <thead><tr>
          ${visibleColumns.map((column) => html`<${ColumnHeader} key=${column.id} table=${table} column=${column} />`)}
        </tr></thead>
        <tbody>
          ${getVisibleRows(table).map((row) => html`<${TableRow}
            key=${row.id} row=${row} columns=${columns} sharedValues=${shared_values} visibleColumns=${visibleColumns}
          />`)}
        </tbody>
      </table>
    </div>
    ${hasControls && html`<${Pager} table=${table} />`}
  `;
}
