// While no worker carries out a bulk action, its page presses "Do the next batch".

async function advance() {
  const form = document.getElementById("advance");
  // The refresh of the page shows the progress, and any outage.
  if (form) await fetch(form.action, { method: "POST", redirect: "manual" }).catch(() => {});
  setTimeout(advance, 500);
}

advance();
