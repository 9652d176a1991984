// The pages work without this script. It corrects URLs, and adds the Copy buttons.
"use strict";

// A proxy may have changed the scheme, the host and the prefix. An origin holds no credentials.
const root = new URL(document.documentElement.dataset.root, location.href);

// The rule of Python's shlex.quote. Whoever made the link to this page chose its path.
function shellWord(text) {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

for (const url of document.querySelectorAll("[data-path]")) {
  url.textContent = shellWord(root.origin + root.pathname + url.dataset.path);
}

const host = root.hostname.replace(/^\[|\]$/g, "");
for (const word of document.querySelectorAll("[data-host]")) {
  word.textContent = shellWord(host);
}

// pip ignores an index on plain HTTP, unless it is on loopback. rendering.py has the same rule.
const isTrusted = root.protocol === "https:" || /^(localhost|127(\.\d+){3}|::1)$/.test(host);
for (const flag of document.querySelectorAll("[data-trust]")) {
  flag.textContent = isTrusted ? "" : `--trusted-host ${shellWord(root.host)} `;
}
for (const note of document.querySelectorAll("[data-insecure]")) {
  note.hidden = isTrusted;
}

async function copy(element) {
  try {
    await navigator.clipboard.writeText(element.textContent);
    return true;
  } catch {
    // Browsers keep the clipboard API from pages on plain HTTP, where many private indexes are.
    getSelection().selectAllChildren(element);
    return document.execCommand("copy");
  }
}

for (const button of document.querySelectorAll("button.copy")) {
  const announcement = document.getElementById("announcement");
  button.hidden = false;
  button.addEventListener("click", async () => {
    const outcome = (await copy(button.previousElementSibling)) ? "Copied" : "Selected";
    button.textContent = announcement.textContent = outcome;
    setTimeout(() => {
      button.textContent = "Copy";
      announcement.textContent = "";
    }, 2000);
  });
}
