// Rounding and overflow. Include this in a module that has the parameter WIDE: a number of bits
// that no value on its way outgrows. Synthesis trims the bits that are never used.

typedef logic signed [WIDE-1:0] wide_t;
localparam signed [WIDE-1:0] ONE = 1;

// value / 2**drop, rounded. A negative `drop` appends zeros.
function automatic wide_t round_off(input wide_t value, input integer drop, input integer mode);
  wide_t down, rest, half;
  logic up;
  if (drop <= 0) round_off = value <<< -drop;
  else begin
    down = value >>> drop;
    half = ONE <<< (drop - 1);
    rest = value & ((ONE <<< drop) - 1);
    case (mode)
      refmodel_pkg::ROUND_HALF_UP:          up = rest >= half;
      refmodel_pkg::ROUND_HALF_DOWN:        up = rest > half;
      refmodel_pkg::ROUND_HALF_EVEN:        up = rest > half || (rest == half && down[0]);
      refmodel_pkg::ROUND_HALF_ODD:         up = rest > half || (rest == half && !down[0]);
      refmodel_pkg::ROUND_HALF_AWAY:        up = rest > half || (rest == half && value > 0);
      refmodel_pkg::ROUND_HALF_TOWARD_ZERO: up = rest > half || (rest == half && value < 0);
      refmodel_pkg::ROUND_FLOOR:            up = 0;
      refmodel_pkg::ROUND_CEIL:             up = rest != 0;
      refmodel_pkg::ROUND_TOWARD_ZERO:      up = rest != 0 && value < 0;
      refmodel_pkg::ROUND_AWAY_FROM_ZERO:   up = rest != 0 && value > 0;
      refmodel_pkg::ROUND_TO_ODD:           up = rest != 0 && !down[0];
      default:                              up = 1'bx;
    endcase
    round_off = up ? down + 1 : down;
  end
endfunction

// total + term, rounded to the binary point of the total. The term has `drop` more fraction bits.
function automatic wide_t add_rounded(input wide_t total, input wide_t term, input integer drop,
                                      input integer mode);
  if (drop <= 0) add_rounded = total + (term <<< -drop);
  else add_rounded = round_off((total <<< drop) + term, drop, mode);
endfunction

// What a word of `width` bits holds when it is given this value.
function automatic wide_t fit(input wide_t value, input integer width, input logic is_signed,
                              input integer mode);
  wide_t low, high;
  high = (ONE <<< (width - is_signed)) - 1;
  if (!is_signed) low = 0;
  else low = mode == refmodel_pkg::OVERFLOW_SATURATE_SYMMETRIC ? -high : -high - 1;
  if (low <= value && value <= high) fit = value;
  else
    case (mode)
      refmodel_pkg::OVERFLOW_WRAP:      fit = ((value - low) & (high - low)) + low;
      refmodel_pkg::OVERFLOW_KEEP_SIGN: fit = (value & high) + (value < 0 ? low : 0);
      refmodel_pkg::OVERFLOW_ZERO:      fit = 0;
      default:                          fit = value < low ? low : high;
    endcase
endfunction
