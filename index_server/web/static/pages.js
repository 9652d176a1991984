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
