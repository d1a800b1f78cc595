// The output stage: scale, divide, round, add the bias and zero point, activate, clamp, overflow.
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module example_output #(
    parameter ACC_FRACTION = 0, AVERAGE = 0,
    parameter MULTIPLIER_FILE = "", MULTIPLIER_COUNT = 0, MULTIPLIER_BITS = 1,
    parameter MULTIPLIER_LANES = 1, MULTIPLIER_HIGH_FIRST = 0,
    parameter SHIFT_FILE = "", SHIFT_COUNT = 0, SHIFT_BITS = 1, ROUND_TWICE = 0,
    parameter SHIFT_LANES = 1, SHIFT_HIGH_FIRST = 0,
    parameter OUT_BIAS_FILE = "", OUT_BIAS_COUNT = 0, OUT_BIAS_LANES = 1, OUT_BIAS_HIGH_FIRST = 0,
    parameter OUT_BIAS_BITS = 1, OUT_BIAS_SIGNED = 0, OUT_BIAS_FRACTION = 0,
    parameter OUT_ZERO_POINT = 0, INCLUDED_ZERO_POINT = 0,  // the part that the sum already has
    parameter RELU = 0, CLAMP = 0, CLAMP_LOW = 0, CLAMP_HIGH = 0,
    parameter OUT_BITS = 8, OUT_SIGNED = 1, OUT_FRACTION = 0, OUT_ROUNDING = 0, OUT_OVERFLOW = 0,
    parameter WIDE = 64
) (
    input  logic signed [WIDE-1:0] sum,
    input  logic [31:0]            depth,
    input  logic [31:0]            count,
    output logic [OUT_BITS-1:0]    result
);
  `include "example_casts.svh"

  localparam POINT_DROP = ACC_FRACTION - OUT_FRACTION;

  logic signed [MULTIPLIER_BITS:0] multiplier;
  example_rom #(
      .FILE(MULTIPLIER_FILE), .COUNT(MULTIPLIER_COUNT), .BITS(MULTIPLIER_BITS), .DEFAULT(1),
      .LANES(MULTIPLIER_LANES), .HIGH_FIRST(MULTIPLIER_HIGH_FIRST)
  ) multipliers (.index(depth), .value(multiplier));

  logic signed [SHIFT_BITS:0] shift;
  example_rom #(
      .FILE(SHIFT_FILE), .COUNT(SHIFT_COUNT), .BITS(SHIFT_BITS), .SIGNED(1),
      .LANES(SHIFT_LANES), .HIGH_FIRST(SHIFT_HIGH_FIRST)
  ) shifts (.index(depth), .value(shift));

  logic signed [OUT_BIAS_BITS:0] bias;
  example_rom #(
      .FILE(OUT_BIAS_FILE), .COUNT(OUT_BIAS_COUNT), .BITS(OUT_BIAS_BITS), .SIGNED(OUT_BIAS_SIGNED),
      .LANES(OUT_BIAS_LANES), .HIGH_FIRST(OUT_BIAS_HIGH_FIRST)
  ) biases (.index(depth), .value(bias));

  // The floor of a quotient, made odd if it is inexact. With two or more bits still to be
  // dropped, that rounds as the exact quotient does.
  function automatic wide_t sticky_quotient(input wide_t dividend, input wide_t divisor);
    wide_t size, quotient;
    size = dividend < 0 ? -dividend : dividend;
    quotient = size / divisor;
    if (quotient * divisor != size) quotient = quotient | 1;
    sticky_quotient = dividend < 0 ? -quotient : quotient;
  endfunction

  function automatic wide_t stage(input wide_t total, input integer count, input wide_t multiplier,
                                  input integer shift, input wide_t bias);
    wide_t y;
    integer drop, guard, later;
    y = total * multiplier;
    drop = POINT_DROP + shift;
    if (AVERAGE) begin
      guard = drop < 0 ? 2 - drop : 2;
      y = sticky_quotient(y <<< guard, count);
      drop = drop + guard;
    end
    if (ROUND_TWICE) begin  // a 32-bit high multiply drops the first 31 bits, with ties up
      later = (POINT_DROP > 0 ? drop : shift) - 31;
      if (later < 0) later = 0;
      y = round_off(y, drop - later, refmodel_pkg::ROUND_HALF_UP);
      drop = later;
    end
    y = round_off(y, drop, OUT_ROUNDING);
    if (OUT_BIAS_COUNT > 0) y = y + round_off(bias, OUT_BIAS_FRACTION - OUT_FRACTION, OUT_ROUNDING);
    y = y + OUT_ZERO_POINT - INCLUDED_ZERO_POINT;
    if (RELU) y = y < OUT_ZERO_POINT ? OUT_ZERO_POINT : y;
    if (CLAMP) y = y < CLAMP_LOW ? CLAMP_LOW : y > CLAMP_HIGH ? CLAMP_HIGH : y;
    stage = fit(y, OUT_BITS, OUT_SIGNED, OUT_OVERFLOW);
  endfunction

  always @* result = stage(sum, count, multiplier, shift, bias);
endmodule
/* verilator lint_on WIDTH */
