// Sphinx ranks a word in any heading as high as one in a page's title. We put the title first, so that
// "operator fusion" finds the chapter "Fusion" before pages that have those words only in headings.
Scorer.score = ([, title, anchor, , score]) => {
  const words = (text) => text.toLowerCase().match(/\w+/g) ?? [];
  const query = words(new URLSearchParams(location.search).get("q"));
  const namesThePage = !anchor && words(title).some((word) => query.includes(word));
  return namesThePage ? score + 5 : score;
};
