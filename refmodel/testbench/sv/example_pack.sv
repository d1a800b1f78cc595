// From one element a beat, in channel, height, width order, to words in any layout.
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module example_pack #(
    parameter CHANNELS = 1, HEIGHT = 1, WIDTH = 1, BITS = 8,
    parameter LAYOUT = 0, SLOTS = 1, LANES = 1, HIGH_FIRST = 0,
    parameter FILL = 0  // what an empty slot holds
) (
    input  logic                  clk,
    input  logic                  rst,
    input  logic                  in_valid,
    output logic                  in_ready,
    input  logic [BITS-1:0]       in_data,
    output logic                  out_valid,
    input  logic                  out_ready,
    output logic [LANES*BITS-1:0] out_data
);
  `include "example_orders.svh"

  logic store, compute;
  integer address, word;
  example_scan #(.INPUTS(CHANNELS * HEIGHT * WIDTH), .WIDTHS((SLOTS - 1) / LANES + 1)) scan (
      .depth(), .height(), .width(word), .*
  );

  logic [BITS-1:0] frame[0:CHANNELS*HEIGHT*WIDTH-1];
  always @(posedge clk) if (store) frame[address] <= in_data;

  function automatic [BITS-1:0] element(input integer slot);
    integer channel, row, column;
    channel = index_at(LAYOUT, slot, 0);
    row = index_at(LAYOUT, slot, 1);
    column = index_at(LAYOUT, slot, 2);
    if (slot >= SLOTS || channel >= CHANNELS || row >= HEIGHT || column >= WIDTH) element = FILL;
    else element = frame[(channel*HEIGHT+row)*WIDTH+column];
  endfunction

  always @(posedge clk)
    if (compute)
      for (integer lane = 0; lane < LANES; lane = lane + 1)
        out_data[(HIGH_FIRST ? LANES-1-lane : lane)*BITS+:BITS] <= element(word * LANES + lane);
endmodule
/* verilator lint_on WIDTH */
