// The names that the server shares with the page, and the one way to ask it for something.

export const REST = "background";
export const UNCHECKED = "?";
export const FROM_PROPOSAL = [["label_source", "proposal"]];

export const percent = (share) => `${Math.round(100 * share)}%`;
export const between = ({ start, end }) => `${clock(start, 2)}–${clock(end, 2)}`;
export const address = (path, query = {}) => `${path}?${new URLSearchParams(query)}`;

// Returns the server's answer, or throws its message. With a `body`, it asks for a change.
export async function ask(path, query, body) {
  const posting = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(address(`api/${path}`, query), body === undefined ? {} : posting).catch(() => {
    throw new Error("The server does not answer. Start `kinesic label` again, and open the address that it prints.");
  });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { conflict: response.status === 409 });
  return response.headers.get("Content-Type") === "application/json" ? response.json() : response.arrayBuffer();
}
