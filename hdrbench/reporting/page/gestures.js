// Mouse, touch and keyboard input of an image frame. Positions are fractions of the frame's size.

const ZOOM_STEP = 2;
const WHEEL_DELTA_PER_DOUBLING = 300;
const KEYBOARD_PAN_FRACTION = 0.2;
const ARROW_DIRECTIONS = {ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1]};

function attachGestures(frame, viewer) {
  const getPosition = event => {
    const {left, top, width, height} = frame.querySelector("canvas").getBoundingClientRect();
    return {x: (event.clientX - left) / width, y: (event.clientY - top) / height};
  };
  attachPointerGestures(frame, viewer, getPosition);
  frame.ondblclick = event => viewer.zoomBy(ZOOM_STEP, getPosition(event));
  frame.onkeydown = event => {
    if (!(event.ctrlKey || event.metaKey || event.altKey) && handleKey(event, viewer)) event.preventDefault();
  };
  // Until the image is zoomed, a plain wheel and a one-finger swipe scroll the page.
  frame.addEventListener("wheel", event => {
    if (!(event.ctrlKey || event.metaKey || viewer.viewport.zoom > 1)) return;
    event.preventDefault();
    viewer.zoomBy(2 ** (-event.deltaY / WHEEL_DELTA_PER_DOUBLING), getPosition(event));
  }, {passive: false});
  frame.addEventListener("touchmove", event => {
    if (event.touches.length > 1 && event.cancelable) event.preventDefault();
  }, {passive: false});
}

function attachPointerGestures(frame, viewer, getPosition) {
  const pressedPointers = new Map();
  frame.onpointerdown = event => {
    if (event.button) return;
    frame.setPointerCapture(event.pointerId);
    pressedPointers.set(event.pointerId, getPosition(event));
    viewer.placeProbe(getPosition(event));
  };
  frame.onpointerup = frame.onpointercancel = event => pressedPointers.delete(event.pointerId);
  frame.onpointermove = event => {
    const position = getPosition(event);
    const previous = pressedPointers.get(event.pointerId);
    if (!previous) {
      viewer.placeProbe(position);
      return;
    }
    pressedPointers.set(event.pointerId, position);
    const [, other] = [...pressedPointers].find(([id]) => id !== event.pointerId) ?? [];
    const measureSpread = ({x, y}) => Math.hypot(x - other.x, y - other.y) || 1;
    if (other) viewer.zoomBy(measureSpread(position) / measureSpread(previous), other);
    else viewer.panBy(previous.x - position.x, previous.y - position.y);
  };
}

/** Apply a key press. Returns whether the key has a function. */
function handleKey({key, shiftKey}, viewer) {
  const direction = ARROW_DIRECTIONS[key];
  if (direction && shiftKey) viewer.panBy(...direction.map(step => step * KEYBOARD_PAN_FRACTION));
  else if (direction) viewer.moveProbe(...direction);
  else if (key === "+" || key === "=") viewer.zoomBy(ZOOM_STEP);
  else if (key === "-") viewer.zoomBy(1 / ZOOM_STEP);
  else if (key === "0") viewer.setViewport(1, 0, 0);
  else if (key.toLowerCase() === "f") viewer.flip();
  else return false;
  return true;
}
