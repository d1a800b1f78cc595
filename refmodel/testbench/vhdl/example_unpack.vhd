-- From words in any layout to one element a beat, in channel, height, width order.
library ieee;
use ieee.std_logic_1164.all;
use work.refmodel_pkg.all;
use work.example_orders.all;

entity example_unpack is
  generic (CHANNELS, HEIGHT, WIDTH, BITS, WORDS, LANES : positive;
           LAYOUT : order_t; HIGH_FIRST : boolean);
  port (
    clk, rst  : in  std_logic;
    in_valid  : in  std_logic;
    in_ready  : out std_logic;
    in_data   : in  std_logic_vector(LANES * BITS - 1 downto 0);
    out_valid : out std_logic;
    out_ready : in  std_logic;
    out_data  : out std_logic_vector(BITS - 1 downto 0)
  );
end entity;

architecture rtl of example_unpack is
  type memory_t is array (0 to WORDS - 1) of std_logic_vector(in_data'range);
  signal store, compute                : std_logic;
  signal address, channel, row, column : natural;
begin
  scan : entity work.example_scan
    generic map (WORDS, CHANNELS, HEIGHT, WIDTH)
    port map (clk, rst, in_valid, in_ready, out_valid, out_ready,
              store, address, compute, channel, row, column);

  process (clk)
    variable memory    : memory_t;
    variable slot, low : natural;
  begin
    if rising_edge(clk) then
      if store then
        memory(address) := in_data;
      elsif compute then
        slot := slot_part(LAYOUT, 0, channel) + slot_part(LAYOUT, 1, row)
              + slot_part(LAYOUT, 2, column);
        low := first_bit(slot, BITS, LANES, HIGH_FIRST);
        out_data <= memory(slot / LANES)(low + BITS - 1 downto low);
      end if;
    end if;
  end process;
end architecture;
