// The spots of a map that a brush stroke or a lasso covers. All lengths are in the steps of the map.

function boxAround(places, margin) {
  const xs = places.map((place) => place.x);
  const ys = places.map((place) => place.y);
  return [Math.min(...xs) - margin, Math.min(...ys) - margin, Math.max(...xs) + margin, Math.max(...ys) + margin];
}

function spotsWhere(spots, map, box, isCovered) {
  const found = [];
  map.tiles.forEach(box, (start, stop) => {
    for (let spot = start; spot < stop; spot++) {
      if (isCovered(spots.x[spot], spots.y[spot])) found.push(spot);
    }
  });
  return found;
}

// The spots within `radius` of the line between two places.
function spotsAlong(spots, map, from, to, radius) {
  const dx = to.x - from.x;
  const dy = to.y - from.y;
  const squaredLength = dx ** 2 + dy ** 2 || 1;
  return spotsWhere(spots, map, boxAround([from, to], radius), (x, y) => {
    const along = clamp(((x - from.x) * dx + (y - from.y) * dy) / squaredLength, 0, 1);
    return (x - from.x - along * dx) ** 2 + (y - from.y - along * dy) ** 2 <= radius ** 2;
  });
}

function spotsNear(spots, map, place, radius) {
  return spotsAlong(spots, map, place, place, radius);
}

// The nearest spot within `radius` of a place, if there is one.
function nearestSpot(spots, map, place, radius) {
  const distance = (spot) => Math.hypot(spots.x[spot] - place.x, spots.y[spot] - place.y);
  return spotsNear(spots, map, place, radius).sort((a, b) => distance(a) - distance(b))[0];
}

// The spots that a closed line winds around. So a lasso that overshoots its start leaves no hole.
function spotsInside(spots, map, corners) {
  // Spots lie on whole steps, so the line's crossings with each row of steps are worked out once for all its spots.
  const crossings = new Array(STEPS_ACROSS);
  const crossingsAt = (y) =>
    corners.flatMap((from, index) => {
      const to = corners[(index + 1) % corners.length];
      if (from.y <= y === to.y <= y) return [];
      return { x: from.x + ((y - from.y) * (to.x - from.x)) / (to.y - from.y), turn: Math.sign(to.y - from.y) };
    });
  return spotsWhere(spots, map, boxAround(corners, 0), (x, y) => {
    crossings[y] ??= crossingsAt(y);
    let winding = 0;
    for (const crossing of crossings[y]) winding += crossing.x < x ? crossing.turn : 0;
    return winding !== 0;
  });
}
