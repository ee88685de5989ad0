// Which words of a translation the others lack. The browser finds the words, also in Lao, Thai and Chinese.

// The positions in `words` of a longest subsequence that `others` has too.
function shared(words, others) {
  const longest = Array.from({ length: words.length + 1 }, () => new Uint16Array(others.length + 1));
  for (let i = words.length - 1; i >= 0; i--)
    for (let j = others.length - 1; j >= 0; j--)
      longest[i][j] = words[i] === others[j] ? longest[i + 1][j + 1] + 1 : Math.max(longest[i + 1][j], longest[i][j + 1]);
  const positions = new Set();
  for (let i = 0, j = 0; i < words.length && j < others.length; ) {
    if (words[i] === others[j]) positions.add(i++), j++;
    else if (longest[i + 1][j] >= longest[i][j + 1]) i++;
    else j++;
  }
  return positions;
}

// Per text, its pieces as { text, differs }.
export function differences(texts, language) {
  const segmenter = new Intl.Segmenter(language, { granularity: "word" });
  const cut = texts.map((text) => Array.from(segmenter.segment(text), (part) => part.segment));
  // Spaces are left out of the comparison: they match everywhere, and would crowd out the words.
  const bare = cut.map((parts) => parts.filter((part) => part.trim()));
  return cut.map((parts, index) => {
    const kept = bare.map((others) => shared(bare[index], others));
    let position = -1;
    const differs = parts.map((part) => (part.trim() ? (position++, !kept.every((set) => set.has(position))) : null));
    const pieces = [];
    parts.forEach((text, at) => {
      const flag = Boolean(differs[at] ?? (differs[at - 1] && differs[at + 1]));
      if (pieces.at(-1)?.differs === flag) pieces.at(-1).text += text;
      else pieces.push({ text, differs: flag });
    });
    return pieces;
  });
}
