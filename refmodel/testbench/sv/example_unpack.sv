// From words in any layout to one element a beat, in channel, height, width order.
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module example_unpack #(
    parameter CHANNELS = 1, HEIGHT = 1, WIDTH = 1, BITS = 8,
    parameter LAYOUT = 0, WORDS = 1, LANES = 1, HIGH_FIRST = 0
) (
    input  logic                  clk,
    input  logic                  rst,
    input  logic                  in_valid,
    output logic                  in_ready,
    input  logic [LANES*BITS-1:0] in_data,
    output logic                  out_valid,
    input  logic                  out_ready,
    output logic [BITS-1:0]       out_data
);
  `include "example_orders.svh"

  logic store, compute;
  integer address, depth, height, width;
  example_scan #(.INPUTS(WORDS), .DEPTHS(CHANNELS), .HEIGHTS(HEIGHT), .WIDTHS(WIDTH)) scan (.*);

  logic [LANES*BITS-1:0] words[0:WORDS-1];
  integer slot, lane;
  assign slot = slot_part(LAYOUT, 0, depth) + slot_part(LAYOUT, 1, height)
              + slot_part(LAYOUT, 2, width);
  assign lane = HIGH_FIRST ? LANES - 1 - slot % LANES : slot % LANES;

  always @(posedge clk) begin
    if (store) words[address] <= in_data;
    if (compute) out_data <= words[slot/LANES] >> lane * BITS;
  end
endmodule
/* verilator lint_on WIDTH */
