// Memory layouts and loop orders. Include this in a module.
//
// An order is a list of up to 12 terms, outermost first. A term is three 32-bit numbers: axis,
// divisor and extent. It counts index / divisor % extent, and each count of all terms is a slot.

localparam integer MOST_TERMS = 12;

// The index along one axis at a slot. In a partial tile it lies outside the tensor.
function automatic integer index_at(input logic [96*MOST_TERMS-1:0] order, input integer slot,
                                    input integer axis);
  /* verilator no_inline_task */
  integer n, rest, divisor, extent;
  index_at = 0;
  rest = slot;
  for (n = 0; order >> 96 * n != 0; n = n + 1) begin
    extent = order[96*n+:32];
    divisor = order[96*n+32+:32];
    if (order[96*n+64+:32] == axis) index_at = index_at + rest % extent * divisor;
    rest = rest / extent;
  end
endfunction

// What the index along one axis adds to an element's slot.
function automatic integer slot_part(input logic [96*MOST_TERMS-1:0] order, input integer axis,
                                     input integer index);
  /* verilator no_inline_task */
  integer n, stride, divisor, extent;
  slot_part = 0;
  stride = 1;
  for (n = 0; order >> 96 * n != 0; n = n + 1) begin
    extent = order[96*n+:32];
    divisor = order[96*n+32+:32];
    if (order[96*n+64+:32] == axis) slot_part = slot_part + index / divisor % extent * stride;
    stride = stride * extent;
  end
endfunction
