# A Sinatra site of one page, for Puma.
require "kramdown"
require "sinatra/base"

class Shop < Sinatra::Base
  ORDERS = (1..40).map { |number| "* **Order** #{number}: [pay](/pay/#{number}) _now_\n" }.join

  get("/") { Kramdown::Document.new("# Orders\n\n#{ORDERS}").to_html }
end

run Shop
